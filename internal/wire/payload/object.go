package payload

import "encoding/json"

// Member is one field of a JSON object. Value shares the object's memory.
type Member struct {
	Name  string
	Value []byte
}

// Members splits a JSON object into its fields, in their order. Its errors are those of Decode.
func Members(data []byte) ([]Member, error) {
	raw, err := wellFormed(data)
	if err != nil {
		return nil, err
	}
	if raw[0] != '{' {
		return nil, mismatch(raw, "an object")
	}
	var all []Member
	for key, value := range members(raw) {
		name, _ := unquote(key) // broken text is no field's name
		all = append(all, Member{string(name), value})
	}
	return all, nil
}

// Text returns the text of a JSON string. It reports false for anything else, and for broken
// text, which encoding/json would mend so that different strings become one.
func Text(raw []byte) (string, bool) {
	if len(raw) < 2 || raw[0] != '"' || raw[len(raw)-1] != '"' || !json.Valid(raw) {
		return "", false
	}
	text, ok := unquote(raw)
	return string(text), ok
}
