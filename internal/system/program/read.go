package program

import (
	"io"
	"os"
)

// ReadStart returns the first bytes of a script, or as many of them as can be read.
// It leaves all but regular files alone, since reading a pipe would take its text from the task.
func ReadStart(path string, limit int64) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, limit))
	return string(text)
}
