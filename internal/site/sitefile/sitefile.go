// Package sitefile reads site files: sortie's own, and Globus Compute endpoint configs. Either may
// be a Jinja template. A config is translated into the native format first, so one reader checks
// both. Start with [Load].
package sitefile

import (
	"slices"

	"github.com/sortie-hpc/sortie/internal/site"
	"github.com/sortie-hpc/sortie/internal/site/sitefile/globus"
	"github.com/sortie-hpc/sortie/internal/site/sitefile/jinja"
	"github.com/sortie-hpc/sortie/internal/site/yamlfile"
	"github.com/sortie-hpc/sortie/internal/system/lazy"
	"github.com/sortie-hpc/sortie/internal/task/items"
)

// Note names a key that has no effect here, or not the one that its writer may expect.
// It prints as "FILE:LINE: ...".
type Note = yamlfile.Remark

// File is a site file that has no fault.
type File struct {
	Site  *site.Site
	Notes []Note
	tree  *yamlfile.Node
}

// Load reads a site file, and fills in every default. Set holds a template's variables.
// The error has a line for each fault, in the form "FILE:LINE: ...".
func Load(path string, set map[string]string) (*File, error) {
	source, err := items.Open(path, "", nil)
	if err != nil {
		return nil, err
	}
	return Parse(source, set)
}

// Parse is [Load] for a file that has been read.
func Parse(source items.File, set map[string]string) (*File, error) {
	file, text := &yamlfile.File{Name: source.Name}, source.Text
	if len(set) > 0 || jinja.IsTemplate(source.Name, text) {
		text = jinja.Render(file, text, set)
		if file.Err() != nil {
			return nil, file.Err()
		}
	}
	isConfig := globus.IsConfig(new(yamlfile.File).Parse(text))
	file.LastKeyWins = isConfig
	tree := file.Parse(text)
	if tree != nil && isConfig {
		tree = globus.Translate(file, tree, text)
	}
	if tree == nil {
		return nil, file.Err()
	}
	loaded := readSite(file, tree)
	if err := file.Err(); err != nil {
		return nil, err
	}
	return &File{Site: loaded, Notes: file.Notes(), tree: tree}, nil
}

var (
	siteKey     = lazy.Regexp(`(?m)(^|[{,])\s*["']?(pools|engine|provider)["']?\s*:`)
	workflowKey = lazy.Regexp(`(?m)^["']?steps["']?\s*:`)
)

// IsSite tells a site file from a workflow, even if it has faults.
func IsSite(source items.File) bool {
	root := new(yamlfile.File).Parse(source.Text)
	if root != nil {
		if _, hasSteps := root.Find("steps"); hasSteps {
			return false
		}
	}
	return !workflowKey().MatchString(source.Text) && (siteKey().MatchString(source.Text) || globus.IsConfig(root))
}

// Native writes the file in sortie's own format, with a template's variables filled in.
func (f *File) Native() string {
	holdsAnchor := func(entry yamlfile.Entry) bool { return !slices.Contains(siteKeys, entry.Key) }
	return (&yamlfile.Node{Entries: slices.DeleteFunc(slices.Clone(f.tree.Entries), holdsAnchor)}).Format()
}
