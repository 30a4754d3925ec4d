package cluster

import (
	"context"
	"os"

	"github.com/sortie-hpc/sortie/internal/provider/allocation"
	"github.com/sortie-hpc/sortie/internal/site/sitefile/jinja"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
)

// Preview says where [Open] would work, if it were called now.
type Preview struct {
	// Given says that the workers are those of the task or allocation that this process is in.
	Given bool `json:"given"`
	// Standing says that a server is up, and was started with Site and Set. Otherwise a server would start with Site.
	Standing bool              `json:"standing"`
	Site     string            `json:"site"`
	Set      map[string]string `json:"set"`
	// Unused lists the variables that were asked about and that Site's template does not use.
	Unused []string `json:"unused"`
}

// Survey finds out where [Open] would work, and starts nothing. It is for callers that have more variables than a site
// file's template accepts.
func Survey(ctx context.Context, options Options, variables []string) (Preview, error) {
	if behindSSH := FindRemote(options.Dir, options.Notices); behindSSH != nil {
		defer behindSSH.Close()
		request, err := requestWithSite(survey, options.Flags)
		if err != nil {
			return Preview{}, err
		}
		request.Variables = variables
		reply, err := behindSSH.ask(ctx, request)
		return reply.Prospect, err
	}
	given := Preview{Given: true, Unused: variables}
	if InTask() && options.Dir == "" {
		return given, nil
	}
	// Open reports what is wrong with the directory, the allocation or the site file.
	dir, _, _ := Locate(options.Dir)
	if _, err := awaitAccess(ctx, dir, options.Notices); err != nil {
		return Preview{}, err
	}
	_, allocated, _ := allocation.Current(os.Getenv)
	allocated = allocated && !options.wantsLocal()
	if !allocated || options.Dir != "" {
		if found, up := surveyStanding(ctx, dir, variables); up {
			return found, nil
		}
	}
	if allocated {
		return given, nil
	}
	options.defaultSite()
	return surveyFile(options.Site, variables), nil
}

func surveyStanding(ctx context.Context, dir clusterdir.Dir, variables []string) (found Preview, up bool) {
	if access, err := reach(ctx, dir); err != nil || access.Embedded {
		return found, false
	}
	own, _ := lastFlags(dir)
	found = surveyFile(own.Site, variables)
	found.Standing, found.Set = true, own.Set
	return found, true
}

// surveyFile assumes that a file which cannot be read uses every variable.
func surveyFile(path string, variables []string) Preview {
	text, err := os.ReadFile(path)
	if err != nil && path != "" {
		return Preview{Site: path}
	}
	return Preview{Site: path, Unused: jinja.Unused(path, string(text), variables)}
}

func (r *relay) survey(dir clusterdir.Dir, request *relayRequest) Preview {
	if found, up := surveyStanding(r.ctx, dir, request.Variables); up {
		return found
	}
	site := request.Flags.Site
	if request.SitePaths == nil {
		return Preview{Site: site, Unused: jinja.Unused(site, string(request.SiteText), request.Variables)}
	}
	path, _ := placeSite(dir, request) // with SitePaths set, this writes nothing
	if path == "" {
		return Preview{Site: site}
	}
	return surveyFile(path, request.Variables)
}
