package show

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
	"github.com/sortie-hpc/sortie/internal/task"
)

const (
	holdersShown = 8
	sourcesShown = 3 // of one worker's transfers
)

// Values prints where the large values of a job are, or with a name, those of one of its calls.
func Values(to io.Writer, name string, why *api.Why) {
	if why.Values == nil {
		return
	}
	heading, holders := "Its large values:", why.Values.Holders
	if name != "" && why.State.Final() {
		heading = "Its result:"
	} else if name != "" {
		heading = "Its large inputs:"
	}
	fmt.Fprintln(to, heading)
	for _, holder := range holders[:min(len(holders), holdersShown)] {
		fmt.Fprintf(to, "  worker %d on %s %s\n", holder.Worker, task.Plain(holder.Host), copiesNote(&holder.Copies))
	}
	if len(holders) > holdersShown {
		var rest int64
		for _, holder := range holders[holdersShown:] {
			rest += holder.Bytes
		}
		others := task.Plural(len(holders)-holdersShown, "other worker")
		fmt.Fprintf(to, "  %s more on %s\n", task.FormatBytes(rest), others)
	}
	if why.Values.StoredBytes > 0 {
		fmt.Fprintln(to, "  the cluster's directory holds", task.FormatBytes(why.Values.StoredBytes))
	}
	if why.Values.LostBytes > 0 {
		fmt.Fprintln(to, " ", task.FormatBytes(why.Values.LostBytes), "was lost, and is made again if it is needed")
	}
}

// copiesNote says what a worker holds and fetches, in words that can follow its name.
func copiesNote(c *api.Copies) string {
	var clauses []string
	if c.Count > 0 {
		clause := "holds " + valuesOfSize(c.Count, c.Bytes)
		if c.OnlyCopyBytes > 0 {
			clause += ", " + task.FormatBytes(c.OnlyCopyBytes) + " nowhere else"
		}
		if c.SpilledBytes > 0 {
			clause += ", " + task.FormatBytes(c.SpilledBytes) + " spilled to its disk"
		}
		clauses = append(clauses, clause)
	}
	var (
		moving, waiting int
		bytes           int64
		sources         []string
	)
	for _, transfer := range c.Transfers {
		if transfer.Source == api.NoSource {
			waiting++
			continue
		}
		moving++
		bytes += transfer.Bytes
		sources = append(sources, cmp.Or(task.Plain(transfer.From), "the server"))
	}
	if moving > 0 {
		clauses = append(clauses, "is fetching "+valuesOfSize(moving, bytes)+" from "+listSources(sources))
	}
	if waiting > 0 {
		clauses = append(clauses, "waits for a source of "+task.Plural(waiting, "value"))
	}
	return strings.Join(clauses, "; ")
}

func valuesOfSize(count int, bytes int64) string {
	if bytes == 0 {
		return task.Plural(count, "value")
	}
	return fmt.Sprintf("%s (%s)", task.Plural(count, "value"), task.FormatBytes(bytes))
}

func listSources(sources []string) string {
	slices.Sort(sources)
	sources = slices.Compact(sources)
	if more := len(sources) - sourcesShown; more > 0 {
		return strings.Join(sources[:sourcesShown], ", ") + " and " + task.Plural(more, "other")
	}
	return strings.Join(sources, ", ")
}
