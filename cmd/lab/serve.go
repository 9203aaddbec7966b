package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"lab/internal/hint"
	"lab/lab/model"
)

func init() { verbs = append(verbs, serveCommand) }

func serveCommand() *cobra.Command {
	var spec model.Spec
	var listen string
	var installOnly bool
	cmd := &cobra.Command{
		Use:   "serve --model NAME [-- LLAMA-SERVER-FLAG...]",
		Short: "Start llama-server, so that lab on another machine can use it",
		Long: `Serve starts llama-server with the flags that a fair run needs, proves that its
prompt cache can be emptied, and prints the command that attaches to it. It runs
until you interrupt it, and keeps a Mac awake meanwhile.

On any address but loopback the server asks for an API key: the one in
` + model.KeyVariable + `, or else a new one.`,
		Example: `  lab serve --model qwen-27b
  lab serve --model qwen-27b --listen 0.0.0.0:8080
  lab serve --model ./my.gguf --context 32768 -- -ctk q8_0 -ctv q8_0`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return fmt.Errorf("unexpected %q: name the model with --model, and put llama-server's flags after --", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, flags []string) error {
			spec.Flags = flags
			spec, err := withEntry(spec, configOf(cmd))
			if err == nil {
				spec, err = model.Check(cmd.Context(), spec)
			}
			if err != nil {
				return err
			}
			address, err := listenAddress(listen)
			if err != nil {
				return err
			}
			binary, err := installServer(cmd.Context(), spec, cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			if installOnly {
				fmt.Fprintln(cmd.OutOrStdout(), binary)
				return nil
			}
			spec.Binary = binary
			return serve(cmd.Context(), spec, address, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	f := cmd.Flags()
	f.StringVar(&spec.Source, "model", "", "a built-in `name`, FILE.gguf, hf:REPO[:QUANT], rehearsal, or an entry of lab.toml")
	f.String("config", "", "a `file` with model entries (default: ./lab.toml, if it exists)")
	f.IntVar(&spec.Context, "context", 0, "`tokens` of context for each conversation (default: 65536)")
	f.StringVar(&spec.Binary, "llama-server", "", "the llama-server `program` (default: from PATH, else Debian's, which lab installs)")
	f.StringVar(&listen, "listen", "127.0.0.1:8080", "the `address` to listen on")
	f.BoolVar(&installOnly, "install-only", false, "install llama-server if there is none, print its path, and stop")
	cobra.CheckErr(cmd.MarkFlagRequired("model"))
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("model", cobra.FixedCompletions(model.Names(), cobra.ShellCompDirectiveDefault)))
	return cmd
}

// withEntry lays the flags of lab serve over the entry that they name, if config has it.
func withEntry(flags model.Spec, config string) (model.Spec, error) {
	if config == "" {
		return flags, nil
	}
	spec, found, err := model.Entry(config, flags.Source)
	if err != nil || !found {
		return flags, err
	} else if spec.Server != "" {
		return spec, hint.Usagef("the entry %s is for the server at %s, so there is nothing to start", flags.Source, spec.Server)
	}
	spec.Context, spec.Binary, spec.Flags = cmp.Or(flags.Context, spec.Context), cmp.Or(flags.Binary, spec.Binary), append(spec.Flags, flags.Flags...)
	return spec, nil
}

func listenAddress(typed string) (*net.TCPAddr, error) {
	if _, err := strconv.Atoi(typed); err == nil {
		typed = "127.0.0.1:" + typed
	}
	address, err := net.ResolveTCPAddr("tcp", typed)
	if err != nil {
		return nil, hint.With(hint.Usagef("--listen: %w", err), "write HOST:PORT, such as 0.0.0.0:8080")
	}
	if address.IP == nil {
		address.IP = net.IPv4zero
	}
	return address, nil
}

func serve(ctx context.Context, spec model.Spec, address *net.TCPAddr, stdout, stderr io.Writer) error {
	if err := stayAwake(); err != nil {
		fmt.Fprintln(stderr, "warning: this machine may fall asleep during a run:", err)
	}
	given := strings.TrimSpace(os.Getenv(model.KeyVariable))
	key := given
	if key == "" && !address.IP.IsLoopback() {
		key = rand.Text()
	}
	// The lab that attaches switches thinking off or on in each request.
	server, err := model.Open(ctx, spec, model.Options{Log: stderr, Thinking: true, Listen: address.String(), Key: key})
	if err != nil {
		return err
	}
	defer server.Close()

	run := "lab run --agents all"
	if given != "" {
		fmt.Fprintf(stdout, "The server asks for the key in %s: set it wherever you run lab.\n", model.KeyVariable)
	} else if key != "" {
		run = model.KeyVariable + "=" + key + " " + run
	}
	run += " --context " + strconv.Itoa(server.Facts().Context)
	if *cmp.Or(spec.Thinking, new(false)) {
		run += " --thinking"
	}
	if spec.Temperature != nil {
		run += fmt.Sprint(" --temperature ", *spec.Temperature)
	}
	if spec.Seed != nil {
		run += fmt.Sprint(" --seed ", *spec.Seed)
	}
	if len(spec.Others()) > 0 {
		fmt.Fprintln(stdout, "The entry's other sampling values are only this server's defaults. To force them, put them into an entry where you run lab.")
	}
	port := server.Upstream().URL.Port()
	for _, w := range waysIn(address.IP, port, runtime.GOOS) {
		fmt.Fprintf(stdout, "%s:\n  %s --server http://%s\n", w.from, run, net.JoinHostPort(w.host, port))
	}
	fmt.Fprintln(stderr, "Serving until you press Ctrl-C.")
	return server.Wait(ctx)
}

// wayIn is the host name under which the server is reached from some place.
type wayIn struct{ from, host string }

func waysIn(ip net.IP, port, system string) []wayIn {
	const elsewhere = "On another machine"
	if !ip.IsLoopback() && !ip.IsUnspecified() {
		return []wayIn{{elsewhere, ip.String()}}
	}
	name, _ := os.Hostname() // a stand-in is printed if there is none
	name = cmp.Or(name, "HOST")
	local := "127.0.0.1"
	if ip.IsLoopback() {
		local = ip.String()
	}
	ways := []wayIn{{"On this machine", local}}
	if system == "darwin" {
		ways = []wayIn{{"In the Lima machine (see docs/mac.md)", "host.lima.internal"}}
	}
	if ip.IsLoopback() {
		return append(ways, wayIn{fmt.Sprintf("%s, beside `ssh -N -L %s:%s %s`", elsewhere, port, net.JoinHostPort(local, port), name), "127.0.0.1"})
	}
	addresses, _ := net.InterfaceAddrs() // the name may still work
	for _, a := range addresses {
		if n, ok := a.(*net.IPNet); ok && n.IP.IsGlobalUnicast() && n.IP.To4() != nil {
			return append(ways, wayIn{elsewhere, n.IP.String()})
		}
	}
	return append(ways, wayIn{elsewhere, name})
}
