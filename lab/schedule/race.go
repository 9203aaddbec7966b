package schedule

import (
	"fmt"
	"io"
	"strings"

	"lab/lab/race"
	"lab/lab/record"
)

// racing is the scheduler of a race. It asks package race for each trial, and keeps the decisions in the run folder.
type racing struct {
	*State
	folder record.Folder
	seed   uint64
	log    io.Writer

	race    *race.Race
	planned int         // the length of the plan that race was made for
	model   string      // the one that is loaded
	held    *record.Key // a trial that was chosen, and waits for its model
	over    bool
	line    string // the standings, unless a trial has finished since they were worked out
}

// Race returns the scheduler that chooses each trial from the results so far.
func Race(state *State, folder record.Folder, seed uint64, log io.Writer) (Scheduler, error) {
	s := &racing{State: state, folder: folder, seed: seed, log: log}
	return s, s.rebuild()
}

func (s *racing) rebuild() error {
	earlier, err := s.folder.Decisions()
	if err != nil {
		return err
	}
	s.race = race.New(s.Plan, s.seed, earlier)
	s.planned, s.held = len(s.Plan), nil
	for _, t := range s.results {
		s.race.Add(t)
	}
	return nil
}

func (s *racing) NextModel() (string, bool, error) {
	if !s.folder.Started() { // a decision needs a run folder, which needs a loaded model
		return s.Plan[0].Model, true, nil
	}
	if s.held == nil && !s.over {
		s.model = ""
		if err := s.decide(); err != nil {
			return "", false, err
		}
	}
	if s.held == nil {
		return "", false, nil
	}
	return s.held.Model, true, nil
}

func (s *racing) Loaded(name string) error {
	s.model = name
	if len(s.Plan) != s.planned {
		return s.rebuild()
	}
	return nil
}

func (s *racing) Next(l *Lane) (*record.Key, error) {
	if l.Busy > 0 { // the choice is to follow from this lane's last result too, however long its grading takes
		return nil, nil
	}
	if s.held == nil && !s.over {
		if err := s.decide(); err != nil {
			return nil, err
		}
	}
	key := s.held
	if key == nil || key.Model != s.model {
		return nil, nil
	}
	s.held = nil
	return key, nil
}

func (s *racing) decide() error {
	server := race.Server{Model: s.model, LoadSeconds: s.Loading.Seconds()}
	if !s.Deadline.IsZero() {
		server.Fits = func(key record.Key) bool {
			if key.Model == s.model {
				return s.trialFits(key, 0)
			}
			return s.trialFits(key, s.Loading)
		}
	}
	d := s.race.Next(server)
	s.held, s.over, s.line = d.Trial, d.End != "", ""
	for _, who := range d.Dropped {
		fmt.Fprintf(s.log, "The race drops %s, which is clearly behind\n", s.labelOf(who))
	}
	return s.folder.AddDecision(d)
}

func (s *racing) Finished(t *record.Trial) {
	s.race.Add(t)
	s.line = ""
}

func (s *racing) Dropped(task string) {
	s.race.Drop(task)
	if s.planned = len(s.Plan); s.held != nil && s.held.Task == task {
		s.held = nil
	}
}

func (s *racing) OutOfTime() error {
	return s.folder.AddDecision(record.Decision{After: s.Done(), End: record.OutOfTime})
}

func (s *racing) Standings() string {
	if s.line != "" {
		return s.line
	}
	var parts []string
	dropped := 0
	for _, place := range s.race.Standings() {
		if place.Dropped {
			dropped++
		} else if place.Counted > 0 {
			parts = append(parts, fmt.Sprintf("%s about %.0f%%", s.labelOf(place.Contestant), 100*place.Rate))
		}
	}
	if dropped > 0 {
		parts = append(parts, fmt.Sprintf("%d dropped", dropped))
	}
	s.line = strings.Join(parts, ", ")
	return s.line
}

func (s *racing) labelOf(who record.Contestant) string {
	return pairing{who.Agent, who.Model}.label(len(s.Models) > 1)
}
