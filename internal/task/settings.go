package task

// Settings are what a process inherits beside its variables and its directory.
type Settings struct {
	Umask  int     `json:"umask"`
	Limits []Limit `json:"limits,omitempty"`
	User   int     `json:"user"`
	Group  int     `json:"group"`
	Host   string  `json:"host,omitempty"` // the host on which the settings were read
}

// Limit is one soft resource limit, as `ulimit` sets it.
type Limit struct {
	Name string `json:"name"`
	Soft uint64 `json:"soft"`
	// Lowered says that the user chose this limit, so it applies even on a host whose own limit is higher.
	Lowered bool `json:"lowered,omitempty"`
}
