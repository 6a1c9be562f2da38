package action

import (
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

func TestAPodIsRemovedAsTheDrainsFlagsSay(t *testing.T) {
	const only = `"preconditions":{"uid":"u"}`
	for want, options := range map[string]kube.DrainOptions{
		`POST eviction "deleteOptions":{` + only:         {},
		`POST eviction {"gracePeriodSeconds":0,` + only:  {GracePeriod: new(int64(0))},
		`DELETE store-0 "gracePeriodSeconds":30,` + only: {GracePeriod: new(int64(30)), DisableEviction: true},
	} {
		requests := make(chan string, 1)
		executor := executorAnswering(t, func(r *http.Request) string {
			body, _ := io.ReadAll(r.Body)
			requests <- fmt.Sprintf("%s %s %s", r.Method, path.Base(r.URL.Path), body)
			return "{}"
		})
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "store-0", UID: "u"}}
		_, err := executor.API.Conn().Evict(t.Context(), []corev1.Pod{pod}, options)
		if err != nil {
			t.Fatal(err)
		}
		got := <-requests
		for part := range strings.FieldsSeq(want) {
			if !strings.Contains(got, part) {
				t.Errorf("%s lacks %s", got, part)
			}
		}
	}
}
