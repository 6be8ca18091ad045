# Prometheus alert rules for eventkit, with the names that OpenTelemetry's Prometheus
# exporter gives its metrics. Every replica reports the gauges of its whole service
# or group, so they are combined with max, and counters with sum.
groups:
  - name: eventkit
    rules:
      - alert: EventkitOutboxStuck
        expr: max by (eventkit_service) (eventkit_outbox_oldest_age_seconds) > 120
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "Events of {{ $labels.eventkit_service }} are not reaching Kafka"
          action: Run "eventctl status" and "eventctl outbox list".

      - alert: EventkitOutboxRejected
        expr: max by (eventkit_service) (eventkit_outbox_rejected) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Kafka rejects an event of {{ $labels.eventkit_service }}, which holds back its aggregate"
          action: '"eventctl outbox list" gives the cause. Mend it, or discard the row.'

      - alert: EventkitScheduleOverdue
        expr: max by (eventkit_service) (eventkit_outbox_scheduled_overdue_seconds) > 60
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Scheduled events of {{ $labels.eventkit_service }} are late"
          action: Run "eventctl outbox list --scheduled", and look for a transaction that stays open.

      - alert: EventkitNoActiveRelay
        expr: max by (eventkit_service) (eventkit_outbox_relay_active) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No relay of {{ $labels.eventkit_service }} holds the lease"
          action: Check that the service can write to Postgres.

      - alert: EventkitDeadLetters
        expr: max by (messaging_consumer_group_name) (eventkit_inbox_parked{eventkit_state="dead"}) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} has dead letters, each holding back its aggregate"
          action: Run "eventctl dlq list", mend the cause, and replay.

      # The only sign of dlq.Middleware's dead letters, which are not parked.
      - alert: EventkitNewDeadLetters
        expr: sum by (messaging_consumer_group_name, messaging_destination_name) (increase(eventkit_inbox_dead_letters_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} gave up on events of {{ $labels.messaging_destination_name }}"
          action: Run "eventctl dlq list", or read the dead-letter topic.

      - alert: EventkitEventsWaiting
        expr: max by (messaging_consumer_group_name) (eventkit_inbox_lag_seconds) > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} is over 5 minutes behind"
          action: Run "eventctl status". Its replicas hang or are too slow, or an event keeps failing.

      - alert: EventkitLagUnknown
        expr: min by (messaging_consumer_group_name) (eventkit_inbox_lag_unknown) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Kafka does not tell how far {{ $labels.messaging_consumer_group_name }} has read"
          action: Check Kafka. "eventctl status" has its error.

      - alert: EventkitRecordsLost
        expr: max by (messaging_consumer_group_name) (eventkit_inbox_lost) > 0
        labels:
          severity: critical
        annotations:
          summary: "Records left Kafka before {{ $labels.messaging_consumer_group_name }} read them"
          action: Run "eventctl status", make up for them, and run "eventctl group accept-loss".

      - alert: EventkitCrashLoop
        expr: max by (messaging_consumer_group_name) (eventkit_inbox_unclean_ends) >= 3
        labels:
          severity: critical
        annotations:
          summary: "Replicas of {{ $labels.messaging_consumer_group_name }} keep ending uncleanly"
          action: Read their logs. "eventctl group show" has the hosts and times.

      - alert: EventkitHandlersUnserved
        expr: max by (messaging_consumer_group_name) (eventkit_inbox_unserved) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} has a handler that no live replica runs"
          action: Start one, or run "eventctl group unregister".

      - alert: EventkitHandlersUnreachable
        expr: max by (messaging_consumer_group_name) (eventkit_inbox_unreachable) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} has a handler that its events cannot reach"
          action: Run "eventctl status". The topic does not exist, or the type has moved to another.

      # A group that is gone on purpose stops firing after a day.
      - alert: EventkitGroupSilent
        expr: |
          max by (messaging_consumer_group_name) (last_over_time(eventkit_inbox_lag_seconds[1d]))
            unless max by (messaging_consumer_group_name) (eventkit_inbox_lag_seconds)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No replica of {{ $labels.messaging_consumer_group_name }} reports its status"
          action: Run "eventctl status". They are down, or cannot reach Postgres.

      - alert: EventkitDependencyDown
        expr: max by (messaging_consumer_group_name) (eventkit_inbox_outage_seconds) > 300
        labels:
          severity: warning
        annotations:
          summary: "What a handler of {{ $labels.messaging_consumer_group_name }} calls has been down for over 5 minutes"
          action: Mend it, and the handler goes on by itself. "eventctl status" has its error.

      # A pause silences the lag, so nothing else tells of one that was forgotten.
      - alert: EventkitLongPause
        expr: max by (messaging_consumer_group_name, eventkit_event_type) (eventkit_inbox_held{eventkit_hold="pause"}) > 0
        for: 12h
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.eventkit_event_type }} has been paused in {{ $labels.messaging_consumer_group_name }} for 12 hours"
          action: Run "eventctl status" for who and why, and "eventctl group resume" if it was forgotten.

      - alert: EventkitCopiesFailing
        expr: max by (messaging_consumer_group_name) (eventkit_inbox_uncopied) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Dead letters of {{ $labels.messaging_consumer_group_name }} do not reach their dead-letter topic"
          action: Run "eventctl status" for the cause, and "eventctl topics apply" if the topic is missing.

      - alert: EventkitHandlersFailing
        expr: |
          sum by (messaging_consumer_group_name) (rate(eventkit_inbox_retries_total[5m]))
            > 0.1 * sum by (messaging_consumer_group_name) (rate(eventkit_inbox_handled_total[5m]))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} retries more than once for ten events handled"
          action: The log has the cause, in its lines about failed handlers.

      # Leave out the event types whose jobs or snoozes are meant to take longer.
      - alert: EventkitEffectsDelayed
        expr: histogram_quantile(0.95, sum by (messaging_consumer_group_name, le) (rate(eventkit_inbox_delay_seconds_bucket[5m]))) > 60
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Events take over a minute to take effect in {{ $labels.messaging_consumer_group_name }}"
          action: '"eventctl status" shows whether the backlog is in the outbox or in Kafka.'

      - alert: EventkitAbsentPredecessors
        expr: sum by (messaging_consumer_group_name) (increase(eventkit_inbox_absent_total[15m])) > 0
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.messaging_consumer_group_name }} ran events without their predecessors"
          action: Expected for a new group or handler. Otherwise run "eventctl reconcile".
