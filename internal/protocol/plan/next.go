package plan

// NextTrial is the answer, in JSON, to an agent that has ended a trial and asked
// for another by writing one byte. Hanging up tells it to leave.
type NextTrial struct {
	Trial   int `json:"trial"`
	Attempt int `json:"attempt"`
}
