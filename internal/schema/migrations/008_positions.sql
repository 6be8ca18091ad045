-- What a group must remember of Kafka's logs, since Kafka forgets it: a group's commits go
-- with their topic, and a log that is cut short or recreated uses its offsets again.

-- Each partition as it was last seen.
CREATE TABLE {{schema}}.positions (
    group_name      text NOT NULL,
    topic           text COLLATE "C" NOT NULL,
    kafka_partition integer NOT NULL,
    topic_id        text NOT NULL,    -- '' if the broker has none; '-' once the partition is gone
    next_offset     bigint NOT NULL,  -- all below it is finished, parked, or in losses
    end_offset      bigint NOT NULL,
    end_epoch       integer NOT NULL, -- the leader's at that time; -1 if unknown
    commit_offset   bigint NOT NULL,  -- -1 for none
    commit_epoch    integer NOT NULL,
    began           bigint NOT NULL,  -- the commit when this topic was first seen; 0 for none
    -- Grows with each change, so that an older sight of the log cannot replace a newer.
    version         bigint NOT NULL,
    PRIMARY KEY (group_name, topic, kafka_partition)
);

-- Offsets [from_offset, to_offset) that left a log, and that the group may have needed.
CREATE TABLE {{schema}}.losses (
    group_name      text NOT NULL,
    topic           text COLLATE "C" NOT NULL,
    kafka_partition integer NOT NULL,
    topic_id        text NOT NULL,
    cause           text NOT NULL, -- expired, truncated, recreated or deleted
    from_offset     bigint NOT NULL,
    to_offset       bigint NOT NULL,
    found_at        timestamptz NOT NULL DEFAULT now(),
    accepted        boolean NOT NULL DEFAULT false,
    PRIMARY KEY (group_name, topic, kafka_partition, topic_id, cause, from_offset)
);

-- Where "topic/partition/offset" is the id of a record that has none: in the topic that the
-- group saw first, below the lowest offset to which its log was cut. Other records get a suffix.
CREATE TABLE {{schema}}.origins (
    group_name      text NOT NULL,
    topic           text COLLATE "C" NOT NULL,
    kafka_partition integer NOT NULL,
    topic_id        text NOT NULL,
    rewritten_from  bigint, -- NULL if it was never cut
    PRIMARY KEY (group_name, topic, kafka_partition)
);
