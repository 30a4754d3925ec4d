package cluster

import (
	"context"
	"os"

	"github.com/sortie-hpc/sortie/internal/provider/allocation"
	"github.com/sortie-hpc/sortie/internal/site/sitefile/jinja"
	"github.com/sortie-hpc/sortie/internal/store/clusterdir"
)

// Prospect says where [Open] would work.
type Prospect struct {
	// Given says that the workers are those of the task or allocation that this process is in.
	Given bool `json:"given"`
	// Standing says that a server is up, with Site and Set. Otherwise one would start with Site.
	Standing bool              `json:"standing"`
	Site     string            `json:"site"`
	Set      map[string]string `json:"set"`
	// Unused are those of the variables asked about that Site's template lacks.
	Unused []string `json:"unused"`
}

// Survey starts nothing. It is for callers who have more values than a template may take.
func Survey(ctx context.Context, options Options, variables []string) (Prospect, error) {
	if far := FindRemote(options.Dir, options.Notices); far != nil {
		defer far.Close()
		request, err := requestWithSite(survey, options.Flags)
		if err != nil {
			return Prospect{}, err
		}
		request.Variables = variables
		reply, err := far.ask(ctx, request)
		return reply.Prospect, err
	}
	given := Prospect{Given: true, Unused: variables}
	if InTask() && options.Dir == "" {
		return given, nil
	}
	// Open reports what is wrong with the directory, the allocation or the site file.
	dir, _, _ := Locate(options.Dir)
	if _, err := awaitAccess(ctx, dir, options.Notices); err != nil {
		return Prospect{}, err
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

func surveyStanding(ctx context.Context, dir clusterdir.Dir, variables []string) (found Prospect, up bool) {
	if access, err := reach(ctx, dir); err != nil || access.Embedded {
		return found, false
	}
	own, _ := lastFlags(dir)
	found = surveyFile(own.Site, variables)
	found.Standing, found.Set = true, own.Set
	return found, true
}

// surveyFile takes a file that cannot be read to use every variable.
func surveyFile(path string, variables []string) Prospect {
	text, err := os.ReadFile(path)
	if err != nil && path != "" {
		return Prospect{Site: path}
	}
	return Prospect{Site: path, Unused: jinja.Unused(path, string(text), variables)}
}

func (r *relay) survey(dir clusterdir.Dir, request *relayRequest) Prospect {
	if found, up := surveyStanding(r.ctx, dir, request.Variables); up {
		return found
	}
	site := request.Flags.Site
	if request.SitePaths == nil {
		return Prospect{Site: site, Unused: jinja.Unused(site, string(request.SiteText), request.Variables)}
	}
	path, _ := placeSite(dir, request) // which only looks, given paths
	if path == "" {
		return Prospect{Site: site}
	}
	return surveyFile(path, request.Variables)
}
