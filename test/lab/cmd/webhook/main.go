// Command webhook is a validating admission webhook that allows everything, slowly.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"time"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8443", "the address to serve on")
	certificates := flag.String("certificates", ".", "the directory that holds tls.crt and tls.key")
	delay := flag.Duration("delay", 0, "how long each answer takes")
	flag.Parse()
	log.Fatal(http.ListenAndServeTLS(*listen, *certificates+"/tls.crt", *certificates+"/tls.key", allowAfter(*delay)))
}

func allowAfter(delay time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Request struct{ UID string } }
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		select {
		case <-r.Context().Done():
			return
		case <-time.After(delay):
		}
		w.Header().Set("Content-Type", "application/json")
		// An error here means that the apiserver has gone, and nobody is left to tell.
		_ = json.NewEncoder(w).Encode(map[string]any{
			"apiVersion": "admission.k8s.io/v1",
			"kind":       "AdmissionReview",
			"response":   map[string]any{"uid": review.Request.UID, "allowed": true},
		})
	}
}
