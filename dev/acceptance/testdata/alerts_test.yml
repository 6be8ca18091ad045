# For "promtool test rules". Each case begins healthy, and then goes wrong.
rule_files:
  - ../../../docs/alerts.yml

tests:
  - name: an outbox that stops draining
    interval: 1m
    input_series:
      - series: 'eventkit_outbox_oldest_age_seconds{eventkit_service="review"}'
        values: 0x10 60+60x10
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitOutboxStuck", alertstate="firing"}'
        eval_time: 14m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitOutboxStuck", alertstate="firing"}'
        eval_time: 17m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitOutboxStuck", alertstate="firing", severity="critical", eventkit_service="review"}'
            value: 1

  - name: a rejected row
    interval: 1m
    input_series:
      - series: 'eventkit_outbox_rejected{eventkit_service="review"}'
        values: 0x10 1x10
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitOutboxRejected", alertstate="firing"}'
        eval_time: 11m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitOutboxRejected", alertstate="firing"}'
        eval_time: 14m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitOutboxRejected", alertstate="firing", severity="warning", eventkit_service="review"}'
            value: 1

  - name: a scheduled event that is not moved
    interval: 1m
    input_series:
      - series: 'eventkit_outbox_scheduled_overdue_seconds{eventkit_service="review"}'
        values: 0x10 60+60x10
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitScheduleOverdue", alertstate="firing"}'
        eval_time: 13m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitScheduleOverdue", alertstate="firing"}'
        eval_time: 16m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitScheduleOverdue", alertstate="firing", severity="warning", eventkit_service="review"}'
            value: 1

  - name: a handover, and then no relay
    interval: 1m
    input_series:
      - series: 'eventkit_outbox_relay_active{eventkit_service="review", instance="a"}'
        values: 1x4 0x20
      - series: 'eventkit_outbox_relay_active{eventkit_service="review", instance="b"}'
        values: 0x4 1x9 0x10
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitNoActiveRelay", alertstate="firing"}'
        eval_time: 14m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitNoActiveRelay", alertstate="firing"}'
        eval_time: 18m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitNoActiveRelay", alertstate="firing", severity="critical", eventkit_service="review"}'
            value: 1

  - name: a dead letter, seen by two replicas
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_parked{messaging_consumer_group_name="notification", eventkit_state="dead", instance="a"}'
        values: 0x10 1x5
      - series: 'eventkit_inbox_parked{messaging_consumer_group_name="notification", eventkit_state="dead", instance="b"}'
        values: 0x10 1x5
      - series: 'eventkit_inbox_parked{messaging_consumer_group_name="notification", eventkit_state="waiting", instance="a"}'
        values: 7x15
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitDeadLetters", alertstate="firing"}'
        eval_time: 10m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitDeadLetters", alertstate="firing"}'
        eval_time: 12m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitDeadLetters", alertstate="firing", severity="warning", messaging_consumer_group_name="notification"}'
            value: 1

  - name: the first dead letter of a topic
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_dead_letters_total{messaging_consumer_group_name="notification", messaging_destination_name="review.replied"}'
        values: 0x10 1x5
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitNewDeadLetters", alertstate="firing"}'
        eval_time: 10m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitNewDeadLetters", alertstate="firing"}'
        eval_time: 12m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitNewDeadLetters", alertstate="firing", severity="warning", messaging_consumer_group_name="notification", messaging_destination_name="review.replied"}'
            value: 1

  - name: a long snooze, and then a group that falls behind
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_lag_seconds{messaging_consumer_group_name="notification"}'
        values: 0x10 60+60x20
      - series: 'eventkit_inbox_parked_oldest_age_seconds{messaging_consumer_group_name="notification", eventkit_state="snoozed"}'
        values: 9000x30
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitEventsWaiting", alertstate="firing"}'
        eval_time: 20m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitEventsWaiting", alertstate="firing"}'
        eval_time: 22m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitEventsWaiting", alertstate="firing", severity="warning", messaging_consumer_group_name="notification"}'
            value: 1

  - name: one replica cannot ask Kafka, and then none can
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_lag_unknown{messaging_consumer_group_name="notification", instance="a"}'
        values: 1x20
      - series: 'eventkit_inbox_lag_unknown{messaging_consumer_group_name="notification", instance="b"}'
        values: 0x10 1x10
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitLagUnknown", alertstate="firing"}'
        eval_time: 14m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitLagUnknown", alertstate="firing"}'
        eval_time: 17m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitLagUnknown", alertstate="firing", severity="warning", messaging_consumer_group_name="notification"}'
            value: 1

  - name: lost records
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_lost{messaging_consumer_group_name="notification"}'
        values: 0x10 100x5
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitRecordsLost", alertstate="firing"}'
        eval_time: 10m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitRecordsLost", alertstate="firing"}'
        eval_time: 12m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitRecordsLost", alertstate="firing", severity="critical", messaging_consumer_group_name="notification"}'
            value: 1

  - name: two kills, and then a third
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_unclean_ends{messaging_consumer_group_name="notification"}'
        values: 2x10 3x5
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitCrashLoop", alertstate="firing"}'
        eval_time: 10m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitCrashLoop", alertstate="firing"}'
        eval_time: 12m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitCrashLoop", alertstate="firing", severity="critical", messaging_consumer_group_name="notification"}'
            value: 1

  - name: a short gap in a deploy, and then a removed handler
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_unserved{messaging_consumer_group_name="notification"}'
        values: 1x3 0x6 1x10
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitHandlersUnserved", alertstate="firing"}'
        eval_time: 14m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitHandlersUnserved", alertstate="firing"}'
        eval_time: 17m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitHandlersUnserved", alertstate="firing", severity="warning", messaging_consumer_group_name="notification"}'
            value: 1

  - name: a replica is replaced, and then all are gone
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_lag_seconds{messaging_consumer_group_name="notification", instance="a"}'
        values: 0x4 stale
      - series: 'eventkit_inbox_lag_seconds{messaging_consumer_group_name="notification", instance="b"}'
        values: _x5 0x15 stale
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitGroupSilent", alertstate="firing"}'
        eval_time: 20m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitGroupSilent", alertstate="firing"}'
        eval_time: 30m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitGroupSilent", alertstate="firing", severity="critical", messaging_consumer_group_name="notification"}'
            value: 1

  - name: an outage that lasts
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_outage_seconds{messaging_consumer_group_name="notification"}'
        values: 0+60x20
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitDependencyDown", alertstate="firing"}'
        eval_time: 5m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitDependencyDown", alertstate="firing"}'
        eval_time: 7m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitDependencyDown", alertstate="firing", severity="warning", messaging_consumer_group_name="notification"}'
            value: 1

  - name: a forgotten pause
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_held{messaging_consumer_group_name="notification", eventkit_event_type="review.replied", eventkit_hold="pause"}'
        values: 1x800
      - series: 'eventkit_inbox_held{messaging_consumer_group_name="notification", eventkit_event_type="review.created", eventkit_hold="outage"}'
        values: 1x800
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitLongPause", alertstate="firing"}'
        eval_time: 11h
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitLongPause", alertstate="firing"}'
        eval_time: 13h
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitLongPause", alertstate="firing", severity="info", messaging_consumer_group_name="notification", eventkit_event_type="review.replied"}'
            value: 1

  - name: copies that fail
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_uncopied{messaging_consumer_group_name="notification"}'
        values: 0x10 500x10
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitCopiesFailing", alertstate="firing"}'
        eval_time: 14m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitCopiesFailing", alertstate="firing"}'
        eval_time: 17m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitCopiesFailing", alertstate="firing", severity="warning", messaging_consumer_group_name="notification"}'
            value: 1

  - name: a few retries, and then many
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_handled_total{messaging_consumer_group_name="notification"}'
        values: 0+100x40
      - series: 'eventkit_inbox_retries_total{messaging_consumer_group_name="notification"}'
        values: 0+1x20 70+50x19
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitHandlersFailing", alertstate="firing"}'
        eval_time: 20m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitHandlersFailing", alertstate="firing"}'
        eval_time: 35m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitHandlersFailing", alertstate="firing", severity="warning", messaging_consumer_group_name="notification"}'
            value: 1

  - name: a consumer that falls behind
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_delay_seconds_bucket{messaging_consumer_group_name="notification", le="60"}'
        values: 0+100x20 2000x19
      - series: 'eventkit_inbox_delay_seconds_bucket{messaging_consumer_group_name="notification", le="300"}'
        values: 0+100x40
      - series: 'eventkit_inbox_delay_seconds_bucket{messaging_consumer_group_name="notification", le="+Inf"}'
        values: 0+100x40
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitEffectsDelayed", alertstate="firing"}'
        eval_time: 20m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitEffectsDelayed", alertstate="firing"}'
        eval_time: 35m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitEffectsDelayed", alertstate="firing", severity="warning", messaging_consumer_group_name="notification"}'
            value: 1

  - name: a predecessor that never came
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_absent_total{messaging_consumer_group_name="notification"}'
        values: 0x10 1x5
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitAbsentPredecessors", alertstate="firing"}'
        eval_time: 10m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitAbsentPredecessors", alertstate="firing"}'
        eval_time: 12m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitAbsentPredecessors", alertstate="firing", severity="info", messaging_consumer_group_name="notification"}'
            value: 1

  - name: a handler that its events cannot reach
    interval: 1m
    input_series:
      - series: 'eventkit_inbox_unreachable{messaging_consumer_group_name="notification"}'
        values: 0x9 1x10
    promql_expr_test:
      - expr: 'ALERTS{alertname="EventkitHandlersUnreachable", alertstate="firing"}'
        eval_time: 14m
        exp_samples: []
      - expr: 'ALERTS{alertname="EventkitHandlersUnreachable", alertstate="firing"}'
        eval_time: 16m
        exp_samples:
          - labels: 'ALERTS{alertname="EventkitHandlersUnreachable", alertstate="firing", severity="critical", messaging_consumer_group_name="notification"}'
            value: 1
