package dashboard

import (
	"crypto/rand"
	"embed"
	"encoding/base64"
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/sortie-hpc/sortie/internal/api"
)

//go:embed page
var files embed.FS

func servePage(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_ = write(w, nil) // the browser has gone
}

// WriteReport writes the page with its figures inside, so that it needs no server.
func WriteReport(w io.Writer, saved *api.Saved) error { return write(w, saved) }

// write makes one file of the page. Each script is a module, which others import by its file's name.
func write(w io.Writer, saved *api.Saved) error {
	modules := map[string]string{}
	var styles, licences strings.Builder
	err := fs.WalkDir(files, "page", func(name string, _ fs.DirEntry, err error) error {
		text, _ := files.ReadFile(name)
		switch base := path.Base(name); path.Ext(name) {
		case ".js":
			modules[strings.TrimSuffix(base, ".js")] = "data:text/javascript;base64," + base64.StdEncoding.EncodeToString(text)
		case ".css":
			styles.Write(text)
		case ".txt":
			licences.WriteString("\n" + base + "\n" + string(text))
		}
		return err
	})
	if err != nil {
		return err
	}
	// Marshal escapes <, > and &, so no name can end the element that holds it.
	imports, _ := json.Marshal(map[string]any{"imports": modules})
	figures, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	index, _ := files.ReadFile("page/index.html")
	_, err = strings.NewReplacer(
		"$NONCE", rand.Text(), "/*$STYLES*/", styles.String(), "$IMPORTS", string(imports), "$SAVED", string(figures), "$LICENCES", licences.String(),
	).WriteString(w, string(index))
	return err
}
