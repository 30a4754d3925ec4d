package task

// Correction gives new values to a task that is not done, in place of the values from the task's line or row.
type Correction struct {
	Ordinal Ordinal  `json:"ordinal"`
	Values  []string `json:"values"`
	Needs   *Needs   `json:"needs,omitempty"` // nil keeps the task's needs
}

// Validate refuses values or needs that no task could be given.
func (c Correction) Validate() error {
	if err := validateText("a value", c.Values...); err != nil || c.Needs == nil {
		return err
	}
	return c.Needs.Validate()
}

// Flag names the flag that gives a source's file. It is empty for a source that has no file.
func (s Source) Flag() string {
	return map[Source]string{Lines: "each-line", Rows: "each-row", Commands: "commands"}[s]
}
