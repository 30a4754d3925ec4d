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

const scriptURL = "data:text/javascript;base64,"

//go:embed page
var files embed.FS

func servePage(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_ = WriteReport(w, nil) // an error means that the browser has gone
}

// WriteReport writes the whole page as one file, with the saved figures inside, so that it needs no server.
// With no figures, the page fetches them from the server. Each script becomes a module that is named after its file.
func WriteReport(w io.Writer, saved *api.Saved) error {
	modules := map[string]string{}
	var styles, licences strings.Builder
	err := fs.WalkDir(files, "page", func(name string, _ fs.DirEntry, err error) error {
		text, _ := files.ReadFile(name)
		switch base := path.Base(name); path.Ext(name) {
		case ".js":
			modules[strings.TrimSuffix(base, ".js")] = scriptURL + base64.StdEncoding.EncodeToString(text)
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
	// Marshal escapes <, > and &, so a job's name cannot end the HTML element that holds the figures.
	imports, _ := json.Marshal(map[string]any{"imports": modules})
	figures, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	index, _ := files.ReadFile("page/index.html")
	_, err = strings.NewReplacer(
		"$NONCE", rand.Text(), "/*$STYLES*/", styles.String(), "$IMPORTS", string(imports),
		"$SAVED", string(figures), "$LICENCES", licences.String(),
	).WriteString(w, string(index))
	return err
}
