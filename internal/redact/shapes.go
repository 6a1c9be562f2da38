package redact

import "strings"

// minRandom is the length from which a word is judged by how random it looks. A key of 128 bits has 22 characters.
const minRandom = 20

func isLower(c byte) bool { return 'a' <= c && c <= 'z' }
func isUpper(c byte) bool { return 'A' <= c && c <= 'Z' }
func isDigit(c byte) bool { return '0' <= c && c <= '9' }
func isAlnum(c byte) bool { return isLower(c) || isUpper(c) || isDigit(c) }

func isBase64(c byte) bool { return isAlnum(c) || c == '+' || c == '/' || c == '-' || c == '_' }

// withoutRandomWords removes what looks like a key or a token, with no name to go by.
func (r *Redactor) withoutRandomWords(line string) string {
	line = r.withoutBootstrapTokens(line)
	return replaceRuns(line, isBase64, func(before, run string) string {
		switch {
		case strings.HasSuffix(before, "sha256:"): // The digest of an image, or the fingerprint of a certificate.
			return run
		case looksLikeBase64(run):
			return r.mark(run)
		}
		// A path or a URL can hold a secret among ordinary words.
		return replaceRuns(run, isAlnum, func(_, word string) string {
			if looksLikeBase64(word) || mixesDigitsAndLetters(word) {
				return r.mark(word)
			}
			return word
		})
	})
}

// replaceRuns replaces each long run of the characters that belong, with any padding that ends it.
func replaceRuns(text string, belongs func(byte) bool, replace func(before, run string) string) string {
	var out strings.Builder
	copied := 0
	for start := 0; start < len(text); start++ {
		end := start
		for end < len(text) && belongs(text[end]) {
			end++
		}
		if end-start >= minRandom {
			end += padding(text[end:])
			out.WriteString(text[copied:start] + replace(text[:start], text[start:end]))
			copied = end
		}
		start = end
	}
	if copied == 0 {
		return text
	}
	return out.String() + text[copied:]
}

// padding counts the equals signs that begin text, unless a value follows them.
func padding(text string) int {
	rest := strings.TrimLeft(text, "=")
	if rest != "" && isAlnum(rest[0]) {
		return 0
	}
	return len(text) - len(rest)
}

// looksLikeBase64 counts the neighbours that words seldom have: a capital within a word, and a digit beside a letter.
// They are nearly three in five in random text, and about one in seven in CamelCase.
func looksLikeBase64(run string) bool {
	var lower, upper, odd int
	for i := range len(run) {
		c := run[i]
		if isLower(c) {
			lower++
		}
		if isUpper(c) {
			upper++
		}
		if i > 0 && isAlnum(c) && isAlnum(run[i-1]) && (isUpper(c) || isDigit(c) != isDigit(run[i-1])) {
			odd++
		}
	}
	needed := 0.3
	if len(run) >= 2*minRandom { // No name is that long and has so many capitals.
		needed = 0.24
	}
	bothCases := min(lower, upper)*10 >= len(run)
	return bothCases && float64(odd) >= needed*float64(len(run))
}

// mixesDigitsAndLetters finds hex and base32, which have only one case.
func mixesDigitsAndLetters(word string) bool {
	const changesInAName = 4 // As in v1beta1.
	changes := 0
	for i := 1; i < len(word); i++ {
		if isDigit(word[i]) != isDigit(word[i-1]) {
			changes++
		}
	}
	return changes > changesInAName
}

// withoutBootstrapTokens removes the secret half of kubeadm's tokens, such as abcdef.0123456789abcdef.
func (r *Redactor) withoutBootstrapTokens(line string) string {
	const idLength, secretLength = 6, 16
	wordLength := func(from, step int) int {
		length := 0
		for i := from; 0 <= i && i < len(line) && (isLower(line[i]) || isDigit(line[i])); i += step {
			length++
		}
		return length
	}
	for dot := 0; dot < len(line); dot++ {
		if line[dot] != '.' || wordLength(dot-1, -1) < idLength || wordLength(dot+1, 1) != secretLength {
			continue
		}
		end := dot + 1 + secretLength
		isNumber := strings.Trim(line[dot-idLength:end], "0123456789.e") == "" // As in a page of metrics.
		if !isNumber {
			line = line[:dot+1] + r.mark(line[dot+1:end]) + line[end:]
		}
	}
	return line
}
