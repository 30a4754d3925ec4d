package task

// Batch is consecutive tasks of one step. A command or a workflow step is one batch, and an executor appends many.
type Batch struct {
	Step int `json:"step"` // position in the job's steps

	// The step's Source says which of these three is used.
	Range  Range    `json:"range,omitempty"`
	Values []string `json:"values,omitempty"`
	Calls  []Call   `json:"calls,omitempty"`

	// Needs has one entry, unless the resource flags have placeholders. NeedsOf then picks an entry for each task.
	Needs   []Needs  `json:"needs"`
	NeedsOf []uint32 `json:"needs_of,omitempty"`

	Origin *Origin `json:"origin,omitempty"` // nil unless the values are from a file
}

// Item is what makes one task of a step differ from the others: its number, its line or its row.
type Item struct {
	Index  int64    `json:"index"` // the array's number, or else the position in the step
	Values []string `json:"values,omitempty"`
}

// Len counts the batch's tasks.
func (b *Batch) Len(step *Step) int {
	switch step.Source {
	case Array:
		return b.Range.Len()
	case Lines, Commands:
		return len(b.Values)
	case Rows:
		return len(b.Values) / len(step.Columns)
	case Calls:
		return len(b.Calls)
	default:
		return 1
	}
}

// Items finds the items of one batch.
type Items struct {
	Numbers RangeIndex // of an array
	step    *Step
	values  []string
}

// Items prepares the batch for look-ups. That visits every part of an array, so call it once, outside any loop.
func (b *Batch) Items(step *Step) *Items { return &Items{b.Range.Index(), step, b.Values} }

// At returns the item at a position of the batch.
func (x *Items) At(position int) Item {
	item := Item{Index: int64(position)}
	switch x.step.Source {
	case Array:
		item.Index = x.Numbers.At(position)
	case Lines, Commands:
		item.Values = x.values[position : position+1]
	case Rows:
		width := len(x.step.Columns)
		item.Values = x.values[position*width : (position+1)*width]
	}
	return item
}

// Variant returns the position in Needs of the entry for the task at a position of the batch.
func (b *Batch) Variant(position int) int {
	if b.NeedsOf == nil {
		return 0
	}
	return int(b.NeedsOf[position])
}
