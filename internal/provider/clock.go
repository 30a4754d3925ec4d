package provider

import (
	"strconv"
	"strings"
	"time"
)

// Clock reads a duration as schedulers print it: [[HOURS:]MINUTES:]SECONDS. For any other text it returns 0.
func Clock(text string) (total time.Duration) {
	for part := range strings.SplitSeq(text, ":") {
		n, err := strconv.ParseUint(part, 10, 31)
		if err != nil {
			return 0
		}
		total = total*60 + time.Duration(n)*time.Second
	}
	return total
}
