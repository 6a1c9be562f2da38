package rollout

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Window is a weekly span of wall-clock time in one zone. The zero value is never open.
type Window struct {
	days [7]bool
	// from and until are minutes after midnight. An earlier until is on the next day.
	from, until int
	zone        *time.Location
}

var spanPattern = regexp.MustCompile(`(?:^|\s)(\d\d?):(\d\d)\s*-\s*(\d\d?):(\d\d)(?:\s|$)`)

// ParseWindow reads "[DAYS] HH:MM-HH:MM [ZONE]", such as "Sat,Sun 02:00-06:00 Europe/Berlin" or
// "Mon-Fri 22:00-04:00". The days are those on which it opens, by default all. The zone is by default UTC.
func ParseWindow(text string) (Window, error) {
	w, err := parseWindow(text)
	if err != nil {
		return Window{},
			fmt.Errorf(`%.80q is not a valid window: %w; write one like "Sat,Sun 02:00-06:00 Europe/Berlin"`, text, err)
	}
	return w, nil
}

func parseWindow(text string) (w Window, err error) {
	at := spanPattern.FindStringSubmatchIndex(text)
	if at == nil {
		return w, errors.New("it has no span HH:MM-HH:MM")
	}
	number := func(group int) int { n, _ := strconv.Atoi(text[at[2*group]:at[2*group+1]]); return n }
	w.from, w.until = 60*number(1)+number(2), 60*number(3)+number(4)
	switch {
	case number(2) > 59 || number(4) > 59 || w.from >= 24*60 || w.until > 24*60:
		return w, errors.New("a day has no such time")
	case w.from == w.until:
		return w, errors.New("it ends as it begins (a whole day is 00:00-24:00)")
	}
	if w.days, err = parseDays(text[:at[0]]); err != nil {
		return w, err
	}
	zone := strings.TrimSpace(text[at[1]:])
	w.zone, err = time.LoadLocation(zone)
	if err != nil || zone == "Local" { // Local would differ between a workstation and a pod.
		return w, fmt.Errorf("%.40q is not a valid time zone", zone)
	}
	return w, nil
}

func parseDays(text string) (days [7]bool, err error) {
	if strings.TrimSpace(text) == "" {
		text = "Sun-Sat"
	}
	for span := range strings.SplitSeq(text, ",") {
		first, last, isRange := strings.Cut(span, "-")
		if !isRange {
			last = first
		}
		from, to := weekday(first), weekday(last)
		if from < 0 || to < 0 {
			return days, fmt.Errorf("%.40q is not a day of the week", strings.TrimSpace(span))
		}
		for ; from != to; from = (from + 1) % 7 {
			days[from] = true
		}
		days[to] = true
	}
	return days, nil
}

func weekday(name string) time.Weekday {
	name = strings.TrimSpace(name)
	for d := time.Sunday; d <= time.Saturday; d++ {
		if strings.EqualFold(name, d.String()) || strings.EqualFold(name, d.String()[:3]) {
			return d
		}
	}
	return -1
}

// Contains goes by the clock on the wall: an hour that daylight saving skips is never in a window,
// and one that it repeats is in it twice.
func (w Window) Contains(t time.Time) bool {
	if w.zone == nil {
		return false
	}
	t = t.In(w.zone)
	minute, today := 60*t.Hour()+t.Minute(), t.Weekday()
	if w.from < w.until {
		return w.days[today] && minute >= w.from && minute < w.until
	}
	return w.days[today] && minute >= w.from || w.days[(today+6)%7] && minute < w.until
}

// Windows limit when a replacement may start. With none, it always may.
type Windows []Window

// Open reports whether a replacement may start at t.
func (all Windows) Open(t time.Time) bool {
	return len(all) == 0 || slices.ContainsFunc(all, func(w Window) bool { return w.Contains(t) })
}

// Next returns the first moment, from t on, at which one is open, or the zero time.
func (all Windows) Next(t time.Time) time.Time {
	// Daylight saving can skip a week's.
	for end := t.Add(15 * day); t.Before(end); t = t.Truncate(time.Minute).Add(time.Minute) {
		if all.Open(t) {
			return t
		}
	}
	return time.Time{}
}
