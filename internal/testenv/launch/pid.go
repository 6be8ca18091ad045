package launch

// PID is the id of the server's first process, the parent of all its others.
func (p *Postgres) PID() int { return p.process.PID() }

// PID is the process id of the node at the given index.
func (k *Kafka) PID(node int) int { return k.nodes[node].process.PID() }
