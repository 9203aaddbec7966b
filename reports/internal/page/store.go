package page

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/sync/errgroup"

	"lab/reports/internal/figures"
	"lab/reports/internal/pool"
)

// These keep the page to a size that a phone opens. Whatever they leave out, the page says so in its place.
const (
	pageBytes     = 96 << 20 // of all trials' texts, before compression
	trialBytes    = 2 << 20  // of one trial's
	maxFullTrials = 2000     // beyond these, a trial has only its figures
)

// writeTrials stores each trial's view, and once each the long texts that trials share.
func writeTrials(w io.Writer, p *pool.Pool) error {
	full := inFull(p.Trials)
	budget := min(pageBytes/max(len(full), 1), trialBytes)
	stored := map[string]bool{}
	var out packer
	packers := make([]packer, 4*runtime.GOMAXPROCS(0))
	for batch := range slices.Chunk(p.Trials, len(packers)) {
		packed, shared := make([]string, len(batch)), make([]map[string]string, len(batch))
		var group errgroup.Group
		for i, t := range batch {
			group.Go(func() error {
				view := viewOf(t, p)
				if full[t] {
					view.fill(budget)
				}
				html, err := render("trial.html", view)
				packed[i], shared[i] = packers[i].pack(fmt.Sprint("trial-", t.Index), html), view.shared
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		for i := range batch {
			for _, id := range slices.Sorted(maps.Keys(shared[i])) {
				if !stored[id] {
					stored[id] = true
					packed[i] += out.pack(id, shared[i][id])
				}
			}
			if _, err := io.WriteString(w, packed[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// inFull picks the trials whose conversations the page holds: first those that went wrong, then early repeats.
func inFull(trials []*pool.Trial) map[*pool.Trial]bool {
	byInterest := slices.SortedStableFunc(slices.Values(trials), func(a, b *pool.Trial) int {
		return cmp.Or(cmp.Compare(*figures.Passed(a).Value, *figures.Passed(b).Value), a.Repeat-b.Repeat)
	})
	full := map[*pool.Trial]bool{}
	for _, t := range byInterest[:min(len(trials), maxFullTrials)] {
		full[t] = true
	}
	return full
}

// packer keeps its compressor, which is costly to make.
type packer struct{ zip *gzip.Writer }

func (p *packer) pack(id, text string) string {
	var zipped bytes.Buffer
	if p.zip == nil {
		p.zip = gzip.NewWriter(nil)
	}
	p.zip.Reset(&zipped)
	_, _ = io.WriteString(p.zip, text) // a Buffer never fails
	_ = p.zip.Close()
	return fmt.Sprintf("<script type=\"text/plain\" id=\"%s\">%s</script>\n", id, base64.StdEncoding.EncodeToString(zipped.Bytes()))
}

// fairCut is the greatest length to which texts of these sizes can all be cut and fit the budget together.
func fairCut(sizes []int, budget int) int {
	const least = 200
	slices.Sort(sizes)
	left := budget
	for i, size := range sizes {
		if share := left / (len(sizes) - i); size > share {
			return max(share, least)
		}
		left -= size
	}
	return budget
}
