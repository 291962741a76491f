package respproxy

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
)

var errProtocol = errors.New("respproxy: invalid RESP request")

// readRequest reads one command, or a whole transaction.
func readRequest(r *bufio.Reader) (Request, error) {
	var request Request
	for {
		command, err := readCommand(r)
		if err != nil {
			return nil, err
		}
		request = append(request, command)
		if request.Name() != "multi" || command.Name() == "exec" || command.Name() == "discard" {
			return request, nil
		}
	}
}

func readCommand(r *bufio.Reader) (Command, error) {
	count, err := readLength(r, '*')
	if err != nil {
		return nil, err
	}
	if count == 0 {
		return nil, errProtocol
	}
	var command Command
	for range count {
		size, err := readLength(r, '$')
		if err != nil {
			return nil, err
		}
		text := make([]byte, size+len("\r\n"))
		if _, err := io.ReadFull(r, text); err != nil {
			return nil, err
		}
		command = append(command, string(text[:size]))
	}
	return command, nil
}

// readLength reads a line such as "*3" or "$5".
func readLength(r *bufio.Reader, typePrefix byte) (int, error) {
	line, err := r.ReadSlice('\n')
	if err != nil {
		return 0, err
	}
	length, err := parseLength(line)
	if err != nil || line[0] != typePrefix || length < 0 {
		return 0, errProtocol
	}
	return length, nil
}

func parseLength(line []byte) (int, error) { return strconv.Atoi(string(bytes.TrimSpace(line[1:]))) }

func writeRequest(w *bufio.Writer, request Request) error {
	for _, command := range request {
		_, _ = fmt.Fprintf(w, "*%d\r\n", len(command)) // Flush reports a failed write.
		for _, arg := range command {
			_, _ = fmt.Fprintf(w, "$%d\r\n%s\r\n", len(arg), arg)
		}
	}
	return w.Flush()
}

// copyReply copies one RESP2 or RESP3 value, including its nested values.
func copyReply(w *bytes.Buffer, r *bufio.Reader) error {
	line, err := r.ReadBytes('\n')
	if err != nil {
		return err
	}
	w.Write(line)
	length, _ := parseLength(line) // Types without a length ignore the result.
	nestedCount := 0
	switch line[0] {
	case '$', '=', '!':
		if length >= 0 {
			_, err = io.CopyN(w, r, int64(length+len("\r\n")))
		}
	case '*', '~':
		nestedCount = length
	case '%':
		nestedCount = 2 * length
	case '>':
		nestedCount = length + 1 // The reply follows the push message.
	}
	for ; nestedCount > 0 && err == nil; nestedCount-- {
		err = copyReply(w, r)
	}
	return err
}

func encodeError(text string) []byte { return []byte("-" + text + "\r\n") }
