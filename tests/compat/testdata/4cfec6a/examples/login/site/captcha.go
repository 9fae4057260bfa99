package site

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"

	"github.com/dchest/captcha"

	"github.com/throttle/throttle/core/challenge"
)

// Captcha draws six random digits as a PNG, in a data URL under "image".
func Captcha(context.Context) (challenge.Puzzle, error) {
	digits := captcha.RandomDigits(6)
	var png bytes.Buffer
	if _, err := captcha.NewImage(rand.Text(), digits, captcha.StdWidth, captcha.StdHeight).WriteTo(&png); err != nil {
		return challenge.Puzzle{}, err
	}
	for i := range digits {
		digits[i] += '0'
	}
	image := "data:image/png;base64," + base64.StdEncoding.EncodeToString(png.Bytes())
	return challenge.Puzzle{Prompt: map[string]string{"image": image}, Answer: string(digits)}, nil
}
