package plan

// NextTrial is the scheduler's answer, in JSON, to an agent that has ended a trial and asked for
// another by writing one byte. Closing the connection tells the agent to exit.
type NextTrial struct {
	Trial   int `json:"trial"`
	Attempt int `json:"attempt"`
}
