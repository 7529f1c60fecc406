package tokens

import "bytes"

const dataField = "data:"

// An events is written a stream of server-sent events, and passes the data of each to a scanner.
type events struct {
	data *scanner

	column  int  // in the current line, as far as dataField goes
	other   bool // the line is not data
	afterCR bool
}

func (e *events) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		line, after, found := bytes.Cut(rest, []byte{'\n'})
		// A line may also end with CR, or with CR and LF.
		for more := true; more; {
			var part []byte
			part, line, more = bytes.Cut(line, []byte{'\r'})
			e.add(part)
			if more {
				e.endLine()
				e.afterCR = true
			}
		}
		if found && !e.afterCR {
			e.endLine()
		}
		rest, e.afterCR = after, e.afterCR && !found
	}
	return len(p), nil
}

// add takes a part of a line.
func (e *events) add(part []byte) {
	for ; len(part) > 0 && e.column < len(dataField); part = part[1:] {
		e.other, e.afterCR = e.other || part[0] != dataField[e.column], false
		e.column++
	}
	if !e.other {
		_, _ = e.data.Write(part)
	}
}

func (e *events) endLine() {
	if e.column == 0 { // An empty line ends the event. If its data was malformed, that of the next may not be.
		e.data.restart()
	}
	e.column, e.other = 0, false
}
