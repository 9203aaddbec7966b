package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"lab/internal/hint"
	"lab/internal/home"
	"lab/internal/plain"
	"lab/lab/model/install"
	"lab/netwatch"
	"lab/sandbox"
)

func init() { verbs = append(verbs, doctorCommand) }

// A finding is one line of lab doctor.
type finding struct {
	State string `json:"state"` // ok, note or problem
	Text  string `json:"text"`
	Fix   string `json:"fix,omitempty"`
}

const (
	stateOK      = "ok"
	stateNote    = "note"
	stateProblem = "problem"

	// roomNeeded is what the image, Node, llama-server and a few agents take.
	roomNeeded = 5e9
)

func isProblem(f finding) bool { return f.State == stateProblem }

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run jails",
		Long: `Name each missing prerequisite, with the command that fixes it. If none is missing,
try containerd, a watched network and a jail. Nothing is downloaded.
The exit status is 3 if there is a problem.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			findings := prerequisites()
			if !slices.ContainsFunc(findings, isProblem) {
				sandbox.Enter()
				findings = append(findings, tryJail(cmd.Context())...)
			}
			findings = append(findings, extras(cmd.Context())...)
			if err := printFindings(cmd.OutOrStdout(), findings, asJSON); err != nil {
				return err
			}
			if slices.ContainsFunc(findings, isProblem) {
				return hint.Check(errors.New("this machine is not ready for lab run"))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func prerequisites() (findings []finding) {
	for _, c := range sandbox.Checks() {
		if c.Problem == "" {
			findings = append(findings, finding{State: stateOK, Text: c.Name})
		} else {
			findings = append(findings, finding{stateProblem, c.Name + " " + c.Problem, c.Fix})
		}
	}
	return findings
}

func tried(what string, err error, fix string) finding {
	if err != nil {
		return finding{stateProblem, fmt.Sprintf("%s: %v", what, err), fix}
	}
	return finding{State: stateOK, Text: what}
}

func tryJail(ctx context.Context) []finding {
	authority, err := netwatch.NewAuthority()
	if err == nil {
		var watch *netwatch.Watch
		if watch, err = netwatch.Open(netwatch.Config{Authority: authority}); err == nil {
			watch.Close(time.Time{}, nil, nil)
		}
	}
	findings := []finding{tried("logging DNS, TCP and UDP in a test network", err,
		"sudo modprobe -a nf_tables nft_tproxy nft_log nfnetlink_log, and leave IPv6 on")}

	sb, err := sandbox.Open(ctx, sandbox.Options{})
	findings = append(findings, tried("starting a private containerd", err, hint.Of(err)))
	if err != nil {
		return findings
	}
	defer sb.Close()
	if why := sb.Unenforced(); why != "" {
		findings = append(findings, finding{State: stateNote, Text: "limits on memory and processes are not enforced: " + why})
	}
	if !sandbox.DefaultImageBuilt() {
		return append(findings, finding{State: stateNote, Text: "the jail's image is not built yet; the first run builds it"})
	}
	image, err := sb.DefaultImage(ctx)
	if err == nil {
		err = sb.Build(ctx, "node", sandbox.Spec{Image: image, Args: []string{"node", "--version"}})
	}
	return append(findings, tried("running Node in a jail", err, "lab clean --all"))
}

var versionLine = regexp.MustCompile(`(?m)^version: *(.+)`)

// serverFindings say which llama-server a run would start, and how to get a newer one.
func serverFindings(ctx context.Context) []finding {
	binary, ok := install.Find(ctx, install.Need{})
	if !ok {
		return []finding{{State: stateNote, Text: "llama-server is not on PATH; the first run installs Debian's build"}}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, binary, "--version")
	cmd.WaitDelay = time.Second
	home.AsUser(cmd)
	out, err := cmd.CombinedOutput()
	newer := "update it as you installed it, or take it off PATH so that lab installs Debian's build"
	if install.Ours(binary) {
		newer = install.Newer
	}
	if err != nil { // a run that attaches to a server does not need this one
		return []finding{{stateNote, fmt.Sprintf("llama-server at %s does not run: %v: %s", binary, err, plain.Line(string(out), 200)), newer}}
	}
	version := "unknown"
	if match := versionLine.FindSubmatch(out); match != nil {
		version = string(match[1])
	}
	text := fmt.Sprintf("llama-server at %s, version %s", binary, version)
	packages := install.Packages(binary)
	for _, name := range []string{"llama.cpp-tools", "libggml0"} {
		if version, ok := packages[name]; ok {
			text += fmt.Sprintf(", %s %s", name, version)
		}
	}
	return []finding{{State: stateOK, Text: text}, {State: stateNote, Text: "for a newer llama-server, " + newer}}
}

func extras(ctx context.Context) []finding {
	findings := serverFindings(ctx)
	if _, err := exec.LookPath("buildah"); err != nil {
		findings = append(findings, finding{stateNote, "buildah is not installed; only Harbor tasks with a Dockerfile need it", sandbox.HowToInstall("buildah")})
	}
	var disk unix.Statfs_t
	if unix.Statfs(home.Cache(), &disk) == nil || unix.Statfs(home.Dir(), &disk) == nil {
		free := disk.Bavail * uint64(disk.Bsize)
		room := finding{State: stateOK, Text: fmt.Sprintf("%s free for %s", humanize.Bytes(free), home.Cache())}
		if free < roomNeeded {
			room.State, room.Fix = stateNote, "a first run needs about "+humanize.Bytes(roomNeeded)+": free some space, or set LAB_CACHE"
		}
		findings = append(findings, room)
	}
	return findings
}

func printFindings(w io.Writer, findings []finding, asJSON bool) error {
	if asJSON {
		return json.NewEncoder(w).Encode(findings)
	}
	for _, f := range findings {
		fmt.Fprintf(w, "%-8s %s\n", f.State, plain.Text(f.Text))
		if f.Fix != "" {
			fmt.Fprintf(w, "%-8s fix: %s\n", "", plain.Text(f.Fix))
		}
	}
	return nil
}
