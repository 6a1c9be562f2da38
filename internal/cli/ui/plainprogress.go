package ui

import (
	"context"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/operation"
)

// remindEvery is how long a log may stay silent before it says again what it is waiting for.
const remindEvery = 30 * time.Second

// statusAge is a part of a status that changes every second, and is no news.
var statusAge = regexp.MustCompile(`\S+ ago`)

// plainProgress writes a line for each event, for a file or a pipe.
type plainProgress struct {
	terminal Terminal
	began    time.Time
	// quiet fires when no line has been written for remindEvery.
	quiet *time.Ticker

	mu sync.Mutex
	// ended counts the steps whose end has been written.
	ended   int
	running operation.Progress
	// waiting is the status that was written last, without its ages.
	waiting string
}

func (t Terminal) followPlainly(ctx context.Context, work operation.Work) error {
	p := &plainProgress{terminal: t, began: time.Now(), quiet: time.NewTicker(remindEvery)}
	defer p.quiet.Stop()
	result := make(chan error)
	go func() { result <- work(ctx, p.show) }()
	stop := ctx.Done()
	for {
		select {
		case err := <-result:
			return err
		case <-p.quiet.C:
			p.remind()
		case <-stop:
			stop = nil
			p.mu.Lock()
			t.Notify(stopping)
			p.mu.Unlock()
		}
	}
}

func (p *plainProgress) line(label, text string) {
	p.quiet.Reset(remindEvery)
	if p.terminal.Log != nil {
		p.terminal.Log.Info(text, "step", label)
		return
	}
	_, _ = fmt.Fprintf(p.terminal.Err, "[%4ds] %-7s %s\n", int(time.Since(p.began).Seconds()), label, Clean(text))
}

func (p *plainProgress) remind() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running.State != operation.StepRunning {
		return
	}
	text := fmt.Sprintf("%s (%s)", p.running.Title, elapsed(p.running, time.Now()))
	if p.running.Waiting != "" {
		text += ": " + p.running.Waiting
	}
	p.line("still", text)
}

func (p *plainProgress) show(steps []operation.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	labels := map[operation.StepState]string{operation.StepFinished: "done", operation.StepAbandoned: "stopped"}
	for _, step := range steps[p.ended:] {
		switch step.State {
		case operation.StepFinished, operation.StepAbandoned:
			p.line(labels[step.State], step.Title+" ("+elapsed(step, step.Ended)+")")
			p.ended++
			p.running = operation.Progress{}
		case operation.StepRunning:
			if step.Key() != p.running.Key() {
				p.line("start", step.Title)
				p.waiting = ""
			}
			if status := statusAge.ReplaceAllString(step.Waiting, ""); status != p.waiting && status != "" {
				p.line("waiting", step.Waiting)
				p.waiting = status
			}
			p.running = step
		}
	}
}
