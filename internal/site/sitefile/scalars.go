package sitefile

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task/request"
)

var (
	clockTime = lazy.Regexp(`^(\d+):(\d+):(\d+)$`)
	noTime    = lazy.Regexp(`^0+(\.0+)?[smh]?$`)
	dnsLabel  = lazy.Regexp(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
)

func parseCount(text string, least int) (int, error) {
	if text == "0" && least == 0 {
		return 0, nil
	}
	return request.ParseCount(text)
}

func parseID(text string) (int64, error) {
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%q is not a numeric id; write it as `id` prints it, as in 1000", text)
	}
	return int64(id), nil
}

func parseHours(text string) (float64, error) {
	hours, err := strconv.ParseFloat(text, 64)
	if err != nil || !(hours > 0) || math.IsInf(hours, 0) {
		return 0, fmt.Errorf("%q is not a number above 0; write it as 1500 or 0.5, or leave the key out for no limit", text)
	}
	return hours, nil
}

// parseTime also takes 00:60:00 and 00:90:00, as schedulers do.
func parseTime(text string) (time.Duration, error) {
	return request.ParseDuration(clockTime().ReplaceAllString(text, "${1}h${2}m${3}s"))
}

func parseTimeOrZero(text string) (time.Duration, error) {
	if noTime().MatchString(text) {
		return 0, nil
	}
	return parseTime(text)
}

func parseDNSLabel(text string) (string, error) {
	if !dnsLabel().MatchString(text) {
		return "", fmt.Errorf("%q is not a Kubernetes name; use at most 63 small letters, digits and inner dashes", text)
	}
	return text, nil
}

func parseAffinity(text string) (string, error) {
	_, err := site.AffinityGroups(text)
	return text, err
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", text)
}
