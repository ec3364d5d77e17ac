package server

// checkAhead checks what a consumer that is far behind will ask for next, while it reads the large
// response just sent. Nothing comes of it but clean spans; the next fetch meets any damage again.
func (c *conn) checkAhead(p *fetchPartition) {
	if len(p.pieces) == 0 {
		return
	}
	last := p.pieces[len(p.pieces)-1]
	size := int64(len(last.bytes))
	if last.segment == nil || size < minSendfile {
		return
	}
	sent := last.position + size
	until, ok := p.served.clean.from(p.state, last.segment, sent-1)
	// The next response may be a batch longer than this one.
	lack := sent + size + minSendfile - until.Position
	if !ok || lack <= 0 || until.Offset >= p.state.End {
		return
	}
	g := fetchBuilder{conn: c, room: lack}
	_, _ = g.read(&fetchPartition{served: p.served, state: p.state, offset: until.Offset, maxBytes: lack})
}
