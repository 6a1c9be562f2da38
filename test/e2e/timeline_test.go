//go:build e2e

package e2e

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// outputLag is how much later than the plugin writes a line the test may read it, on a busy machine.
	outputLag = 2 * time.Second
	// killedStepLasts is how long a step may go on working on its host after the plugin was killed.
	killedStepLasts = time.Minute
)

type period struct{ from, to time.Time }

func (p period) overlaps(other period) bool {
	return !p.from.After(other.to) && !other.from.After(p.to)
}

// shownStep is a step of an operation, as the plugin's output showed it.
type shownStep struct {
	title string
	// began and lastBegan differ if a run was killed in this step, and the next run began it again.
	began, lastBegan time.Time
	// ended is zero if the output never showed the step's end.
	ended time.Time
}

// period is when the step may have been at work.
func (s shownStep) period() period {
	end := s.ended
	if end.IsZero() {
		end = s.lastBegan.Add(killedStepLasts)
	}
	return period{from: s.began.Add(-outputLag), to: end.Add(outputLag)}
}

// timeline collects the steps of all the commands that a test runs.
type timeline struct {
	mu    sync.Mutex
	steps []shownStep
}

// unfinished returns the latest step of that title, if it has not ended.
func (t *timeline) unfinished(title string) *shownStep {
	for i, step := range slices.Backward(t.steps) {
		if step.title == title && step.ended.IsZero() {
			return &t.steps[i]
		}
	}
	return nil
}

func (t *timeline) begin(title string, at time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	killed := t.unfinished(title)
	if killed != nil && at.Before(killed.period().to) {
		killed.lastBegan = at
		return
	}
	t.steps = append(t.steps, shownStep{title: title, began: at, lastBegan: at})
}

func (t *timeline) end(title string, at time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	step := t.unfinished(title)
	if step != nil {
		step.ended = at
	}
}

func (t *timeline) all() []shownStep {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.steps)
}

var (
	stepBegins = regexp.MustCompile(`\] start +(.*)`)
	stepEnds   = regexp.MustCompile(`\] (?:done|stopped) +(.*) \(\w+\)$`)
	// stepOnScreen is a step that has ended, as a terminal shows it.
	stepOnScreen = regexp.MustCompile(`(?m)^[✓✗] (.*) \((\w+)\) *$`)
)

// progressReader takes a command's standard error, and puts the steps in it on the timeline as they arrive.
type progressReader struct {
	timeline    *timeline
	partialLine string
}

func (p *progressReader) Write(data []byte) (int, error) {
	lines := strings.Split(p.partialLine+string(data), "\n")
	p.partialLine = lines[len(lines)-1]
	for _, line := range lines[:len(lines)-1] {
		begins := stepBegins.FindStringSubmatch(line)
		ends := stepEnds.FindStringSubmatch(line)
		switch {
		case begins != nil:
			p.timeline.begin(begins[1], time.Now())
		case ends != nil:
			p.timeline.end(ends[1], time.Now())
		}
	}
	return len(data), nil
}

// screenReader puts the steps on a terminal's screen on the timeline.
type screenReader struct {
	timeline *timeline
	seen     map[string]bool
	// previous is when the screen before this one was asked for.
	previous time.Time
}

func newScreenReader(t *timeline) *screenReader {
	return &screenReader{timeline: t, seen: map[string]bool{}, previous: time.Now()}
}

// read relies on this: a step that is newly shown as ended has ended since the previous screen.
func (s *screenReader) read(screen string, asked time.Time) {
	for _, match := range stepOnScreen.FindAllStringSubmatch(screen, -1) {
		title := match[1]
		took, err := time.ParseDuration(match[2])
		if err != nil || s.seen[title] {
			continue
		}
		s.seen[title] = true
		s.timeline.begin(title, s.previous.Add(-took))
		s.timeline.end(title, time.Now())
	}
	s.previous = asked
}
