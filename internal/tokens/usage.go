package tokens

import (
	"cmp"
	"encoding/json"
)

// A usage is the object of that name in a reply.
//
// OpenAI's figures include cached and reasoning tokens. Anthropic's output includes thinking, but its
// input leaves out what was read from the cache or written to it, and the calls that compact a conversation.
type usage struct {
	Total      uint32 `json:"total_tokens"`
	Prompt     uint32 `json:"prompt_tokens"`
	Completion uint32 `json:"completion_tokens"`

	message
	Iterations []iteration `json:"iterations"`
}

type message struct {
	Input        uint32 `json:"input_tokens"`
	Output       uint32 `json:"output_tokens"`
	CacheRead    uint32 `json:"cache_read_input_tokens"`
	CacheWritten uint32 `json:"cache_creation_input_tokens"`
}

type iteration struct {
	Type string `json:"type"`
	message
}

func (m message) total() int64 {
	return int64(m.Input) + int64(m.Output) + int64(m.CacheRead) + int64(m.CacheWritten)
}

// total takes one vendor's fields, since some gateways send the same tokens under the names of both.
func (u *usage) total() int64 {
	messages := u.message.total()
	for _, i := range u.Iterations {
		if i.Type == "compaction" {
			messages += i.total()
		}
	}
	return cmp.Or(max(int64(u.Total), int64(u.Prompt)+int64(u.Completion)), messages)
}

// update reads another object of the same reply, and reports whether that states any tokens.
// A stream's figures are running totals, and each event has only those that have changed.
func (u *usage) update(object []byte) bool {
	var alone usage
	if json.Unmarshal(object, &alone) != nil || alone.total() == 0 {
		return false
	}
	return json.Unmarshal(object, u) == nil
}

const (
	// bytesPerToken errs on the high side for prose, which has about four, and is near the mark for code, digits and Chinese.
	bytesPerToken = 3

	// An image or a file is sent as one very long word, and is not billed by its length.
	mediaTokens = 1500
	minMedia    = bytesPerToken * mediaTokens
)

// A text is the measure of some strings.
type text struct{ bytes, pieces int64 }

// tokens returns an estimate. Each piece of a stream is at least one token.
func (t text) tokens() int64 { return max((t.bytes+bytesPerToken-1)/bytesPerToken, t.pieces) }
