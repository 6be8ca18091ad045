package inbox_test

func (r *rig) replay(id string) {
	r.exec(`UPDATE parked SET state = CASE WHEN tried THEN 'retrying' ELSE 'waiting' END, attempts=0, due_at=now(), dead_at=NULL, replay_id=1 WHERE event_id=$1 AND state='dead'`, id)
}

func (r *rig) discard(id string) { r.exec(`SELECT inbox_finish('lights', $1, 'discarded')`, id) }
