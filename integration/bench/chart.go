package main

import (
	"fmt"
	"slices"
)

// drawChart draws each ratio to the fastest peer as a bar.
func drawChart(results []workloadResult) []byte {
	results = slices.DeleteFunc(slices.Clone(results), func(result workloadResult) bool {
		return result.onlyPlainGoRedis || len(result.getPeers()) == 0
	})
	const leftMargin, topMargin, rowHeight, maxBarWidth = 360, 50, 24, 380
	maxRatio := 1.0
	for _, result := range results {
		maxRatio = max(maxRatio, result.getRatio(result.getFastestPeer()))
	}
	height := topMargin + rowHeight*len(results) + 10
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="800" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="12" y="22" font-weight="bold">Throughput as a multiple of the fastest peer's</text>
`, height)
	for i, result := range results {
		y, width := topMargin+rowHeight*i, maxBarWidth*result.getRatio(result.getFastestPeer())/maxRatio
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="17" fill="#4c8fc4"/><text x="%.0f" y="%[2]d">%.1[8]fx</text>`+"\n",
			leftMargin-8, y+13, result.getTitle(), leftMargin, y, width, leftMargin+width+5, result.getRatio(result.getFastestPeer()))
	}
	return fmt.Appendf(svg, `<path d="M%.0f %d V%d" stroke="black" stroke-dasharray="3"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">peer</text>`+"\n</svg>\n",
		leftMargin+maxBarWidth/maxRatio, topMargin-4, height-8, topMargin-8)
}
