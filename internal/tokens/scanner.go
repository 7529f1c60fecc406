package tokens

import "bytes"

const (
	maxDepth     = 16       // to which the names of members are kept
	maxName      = 24       // which is longer than any name of interest
	maxUsageSize = 64 << 10 // of the one object that is kept
)

// A role is what a member's name says of its value.
type role uint8

const (
	other    role = iota
	isUsage       // an object that states the usage
	isStart       // Anthropic's message as it begins, with the usage so far
	isEnd         // OpenAI's response, which has a usage when it has ended
	isOutput      // text that a model has written
	isMedia       // perhaps an image, a sound or a file, in base64
)

func roleOf(name []byte) role {
	switch string(name) {
	case "usage":
		return isUsage
	case "message":
		return isStart
	case "response":
		return isEnd
	case "content", "text", "delta", "arguments", "partial_json", "thinking", "reasoning", "reasoning_content", "refusal", "transcript":
		return isOutput
	case "url", "image_url", "data", "file_data":
		return isMedia
	}
	return other
}

// A scanner is written JSON in pieces of any size. It finds a reply's usage, and measures the text.
// The standard library's decoder would hold each string whole, and one may be an image of many megabytes.
type scanner struct {
	isReply bool

	usage  usage
	final  bool // the usage is not that of a message's start, and no output has come since
	text   text // of a request, all of it; of a reply, the output since the last usage
	values int  // that have ended at the top level

	position
	object []byte // as much of a usage object as has come

	// A stream's events mostly begin alike. This is how an earlier one began, up to its text, and where that led.
	opening      []byte
	afterOpening position
}

const maxOpening = 1 << 10

// A position is where a scanner is in one value.
type position struct {
	malformed bool
	depth     int
	roles     [maxDepth + 1]role // of the member that is open at each depth
	usageAt   int                // the depth of the usage object that is open, or zero
	stated    bool               // the value has had a usage, which covers the rest of it too

	inString, escaped bool
	unplaced          bool // a string has ended, and the next sign says whether it was a name
	start             [maxName]byte
	length            int64 // of that string
	hasSpace          bool
	hasEscape         bool
}

func (s *scanner) wellFormed() bool { return !s.malformed && s.depth == 0 && !s.inString }

// restart makes the scanner expect a new value.
func (s *scanner) restart() { s.position = position{} }

func (s *scanner) Write(p []byte) (int, error) {
	rest, isOpening := p, s.position == position{}
	if isOpening && s.opening != nil && bytes.HasPrefix(p, s.opening) {
		rest, isOpening, s.position = p[len(s.opening):], false, s.afterOpening
	}
	for values := s.values; len(rest) > 0 && !s.malformed; {
		if s.isReply && !s.inString && !s.unplaced && s.depth > 0 && s.usageAt == 0 {
			rest = s.skim(rest)
		}
		if len(rest) == 0 {
			break
		}
		if isOpening && s.isReply && s.role() == isOutput && rest[0] == '"' { // Nothing has been counted yet.
			if read := p[:len(p)-len(rest)]; len(read) <= maxOpening && !s.stated && s.usageAt == 0 && s.values == values {
				s.opening, s.afterOpening = append(s.opening[:0], read...), s.position
			}
			isOpening = false
		}
		n, inUsage := 1, s.usageAt > 0
		if s.inString {
			n = s.readString(rest)
		} else {
			s.readSign(rest[0])
		}
		if inUsage && len(s.object) < maxUsageSize {
			s.object = append(s.object, rest[:n]...)
		}
		if inUsage && s.depth < s.usageAt {
			s.endUsage()
		}
		rest = rest[n:]
	}
	return len(p), nil
}

// skim is a short cut through the names and values of a reply that need no measuring, which are most of a stream. It returns the rest of p.
func (s *scanner) skim(p []byte) []byte {
	member := &s.roles[min(s.depth, maxDepth)]
	for len(p) > 0 {
		switch c := p[0]; {
		case c == ',' || c == ' ' || c >= 'a' && c <= 'z' || c >= '-' && c <= '9':
			p = p[1:]
			continue
		case c != '"':
			return p
		}
		end := bytes.IndexByte(p[1:], '"') + 1
		switch {
		case end == 0 || end+1 == len(p) || p[end-1] == '\\':
			return p
		case p[end+1] == ':':
			*member = roleOf(p[1:end])
		case p[end+1] != ',' || *member == isOutput:
			return p
		}
		p = p[end+2:]
	}
	return p
}

// readString takes p up to the end of the string or its next escape, and returns how many bytes that is.
// An escape counts as what follows its backslash.
func (s *scanner) readString(p []byte) (n int) {
	if s.escaped {
		s.escaped, n = false, 1
	}
	for n < len(p) && p[n] != '"' && p[n] != '\\' {
		n++
	}
	if s.length < maxName {
		copy(s.start[s.length:], p[:n])
	}
	s.length += int64(n)
	s.hasSpace = s.hasSpace || !s.isReply && bytes.IndexByte(p[:n], ' ') >= 0
	if n == len(p) {
		return n
	}
	s.escaped = p[n] == '\\'
	s.hasEscape = s.hasEscape || s.escaped
	s.inString, s.unplaced = s.escaped, !s.escaped
	return n + 1
}

// readSign takes a byte outside any string.
func (s *scanner) readSign(c byte) {
	switch c {
	case ' ', '\t', '\r', '\n':
	case '"':
		s.inString, s.malformed = true, s.depth == 0 || s.unplaced
		s.length, s.hasSpace, s.hasEscape = 0, false, false
	case ':':
		s.roles[min(s.depth, maxDepth)] = other
		if s.unplaced && !s.hasEscape {
			s.roles[min(s.depth, maxDepth)] = roleOf(s.start[:min(s.length, maxName)])
		}
		s.measure(other)
	case ',':
		s.measure(s.role())
	case '{', '[':
		s.open(c)
	case '}', ']':
		s.measure(s.role())
		if s.depth == 1 {
			s.values++
		}
		s.depth, s.malformed = max(s.depth-1, 0), s.depth == 0
	default: // It belongs to a number or a word such as null.
		s.malformed = s.depth == 0 || s.unplaced
		if !s.isReply && !s.malformed {
			s.text.bytes++ // A prompt may be a list of tokens' numbers.
		}
	}
}

func (s *scanner) role() role { return s.roles[min(s.depth, maxDepth)] }

func (s *scanner) open(c byte) {
	outer := s.role()
	inReply := s.depth == 1 || s.depth == 2 && (s.roles[1] == isStart || s.roles[1] == isEnd)
	s.depth++
	s.roles[min(s.depth, maxDepth)] = outer // which holds for the items of an array
	if s.isReply && c == '{' && outer == isUsage && inReply {
		s.usageAt, s.object = s.depth, append(s.object[:0], c)
	}
}

func (s *scanner) endUsage() {
	if s.usage.update(s.object) {
		s.final, s.stated, s.text = s.roles[1] != isStart, true, text{}
	}
	s.usageAt = 0
}

// measure counts the string that has just ended, if there is one.
func (s *scanner) measure(r role) {
	switch {
	case !s.unplaced || s.length == 0:
	case s.isReply && r == isOutput && (s.roles[1] != isEnd || s.depth == 1): // OpenAI's response repeats what the stream has sent.
		s.text.bytes, s.text.pieces = s.text.bytes+s.length, s.text.pieces+1
		s.final = s.final && s.stated
	case s.isReply:
	case r == isMedia && !s.hasSpace:
		s.text.bytes += min(s.length, minMedia)
	default:
		s.text.bytes += s.length
	}
	s.unplaced = false
}
