-- Spec.IDHeader, so that every replica of a group, and reconcile, give a record the same id.
-- Replicas of format 1 neither read nor write it.
ALTER TABLE {{schema}}.handlers ADD COLUMN id_header text NOT NULL DEFAULT '';
