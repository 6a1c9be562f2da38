package rollout_test

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/kubectlcp/kubectl-cp/pkg/rollout"
)

func TestParseAge(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90m":       90 * time.Minute,
		"12h":       12 * time.Hour,
		"  30d\r\n": 720 * time.Hour,
		"1d12h":     36 * time.Hour,
		"1d0h5m":    1445 * time.Minute,
	} {
		got, err := rollout.ParseAge(text)
		if got != want || err != nil {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
	for _, text := range []string{
		"", "30", "d", "0d", "-1d", "1.5d", "12h1d", "30s", "1w", "30D", "36501d", "999999999d",
		"99999999999999999999m",
	} {
		if got, err := rollout.ParseAge(text); err == nil {
			t.Errorf("%q was read as %s", text, got)
		}
	}
}

// In 2030, Berlin's clocks skip 02:00 to 03:00 on Sunday 31 March, and repeat it on Sunday 27 October.
func TestWindows(t *testing.T) {
	for _, test := range []struct{ window, open, closed string }{
		{
			"Sat,Sun 02:00-06:00 Europe/Berlin", "01-05T01:00 01-06T04:59 07-06T00:00",
			"01-05T00:59 01-05T05:00 01-07T02:00 07-06T04:00",
		},
		{"Fri 22:00-04:00", "01-04T22:00 01-05T00:00 01-05T03:59", "01-04T03:00 01-05T04:00 01-05T22:00"},
		{"saturday - Mon 22:00 - 00:00", "01-05T23:59 01-06T22:00 01-07T22:00", "01-06T00:00 01-08T22:00"},
		{"00:00-24:00", "01-01T00:00 01-01T23:59", ""},
		{
			"Sun 02:00-06:00 Europe/Berlin", "03-31T01:00 03-31T03:59 10-27T00:00 10-27T04:59",
			"03-31T00:59 03-31T04:00 10-26T23:59 10-27T05:00",
		},
		{"Sun 02:00-03:00 Europe/Berlin", "10-27T00:30 10-27T01:30", "03-31T00:30 03-31T01:00 03-31T01:30 10-27T02:00"},
		{"Mon 00:00-01:00 Pacific/Auckland", "01-06T11:30", "01-07T00:30"},
	} {
		window, err := rollout.ParseWindow(test.window)
		if err != nil {
			t.Fatal(err)
		}
		for moments, want := range map[string]bool{test.open: true, test.closed: false} {
			for moment := range strings.FieldsSeq(moments) {
				at, err := time.Parse("2006-01-02T15:04", "2030-"+moment)
				if err != nil || window.Contains(at) != want {
					t.Errorf("%q at %s UTC: open must be %t (%v)", test.window, moment, want, err)
				}
			}
		}
	}
}

func TestAWindowThatDaylightSavingSkipsOpensAWeekLater(t *testing.T) {
	window, _ := rollout.ParseWindow("Sun 02:00-03:00 Europe/Berlin")
	got := (rollout.Windows{window}).Next(time.Date(2030, time.March, 25, 0, 0, 30, 0, time.UTC))
	if got.Format(time.RFC3339) != "2030-04-07T00:00:00Z" {
		t.Error(got)
	}
}

func TestParseWindowRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "no span",
		"Sat":                          "no span",
		"2-6":                          "no span",
		"02:00-02:00":                  "ends as it begins",
		"02:60-03:00":                  "no such time",
		"24:00-01:00":                  "no such time",
		"Sa 02:00-06:00":               "not a day",
		"Sat, 02:00-06:00":             "not a day",
		"Sat Sun 02:00-06:00":          "not a day",
		"02:00-06:00 Europe/Berln":     "not a valid time zone",
		"02:00-06:00 Local":            "not a valid time zone",
		"02:00-06:00 ../../etc/passwd": "not a valid time zone",
	} {
		_, err := rollout.ParseWindow(text)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", text, err, want)
		}
	}
}

func FuzzParseAge(f *testing.F) {
	f.Add("1d12h")
	f.Add("000090m")
	f.Fuzz(func(t *testing.T, text string) {
		if age, err := rollout.ParseAge(text); err == nil {
			again, err := rollout.ParseAge(rollout.FormatAge(age))
			if again != age || age <= 0 {
				t.Errorf("%s comes back as %s, %v", age, again, err)
			}
		}
	})
}

func FuzzParseWindow(f *testing.F) {
	f.Add("Sat,Sun 02:00-06:00 Europe/Berlin")
	f.Add("Fri-Mon 23:59-0:00")
	f.Fuzz(func(t *testing.T, text string) {
		window, err := rollout.ParseWindow(text)
		if err == nil && (rollout.Windows{window}).Next(time.Date(2030, time.June, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
			t.Error("it was accepted, and never opens")
		}
	})
}
