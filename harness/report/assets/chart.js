// SVG axes and marks.

function computeExtent(values) {
  return values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);
}

function computeLinearTicks(low, high, minStep = 0) {
  const rough = Math.max((high - low) / 5, minStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function computeLogTicks(low, high) {
  if (high / low < 8) return computeLinearTicks(low, high);
  const factors = high / low < 200 ? [1, 2, 5] : [1];
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power += high / low > 1e7 ? 2 : 1) {
    ticks.push(...factors.map((factor) => factor * 10 ** power));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

// Returns a function that maps a value to a coordinate between `start` and `end`. `axis.values` are the values to fit.
// `axis.log`, `axis.step` and `axis.minMargin` (a fraction of the largest value) are optional.
function makeScale(axis, start, end) {
  const [applyTransform, invertTransform] = axis.log ? [Math.log, Math.exp] : [Number, Number];
  const [minimum, maximum] = computeExtent(axis.values).map(applyTransform);
  const margin =
    Math.max((maximum - minimum) * 0.06, (axis.minMargin ?? 0.01) * (axis.log ? 1 : Math.abs(maximum) || 1));
  const [low, high] = [minimum - margin, maximum + margin];
  const mapValue = (value) =>
    Number((start + ((applyTransform(value) - low) / (high - low)) * (end - start)).toFixed(1));
  const ticks =
    axis.log ? computeLogTicks(invertTransform(low), invertTransform(high)) : computeLinearTicks(low, high, axis.step);
  return Object.assign(mapValue, { ticks, low: invertTransform(low), high: invertTransform(high), start, end });
}

// `drawMarks` takes the x and y scales and returns the marks.
function makeChart(xAxis, yAxis, drawMarks, height = 230) {
  const width = 440;
  const x = makeScale(xAxis, yAxis.format ? 64 : 14, width - 18);
  const y = makeScale(yAxis, height - 36, 14);
  const makeLabel = (text, left, top, anchor) => makeSvg("text", { x: left, y: top, "text-anchor": anchor }, text);
  return makeSvg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${yAxis.title} against ${xAxis.title}` },
    x.ticks.map((tick) => [
      makeSegment(x(tick), y.start, x(tick), y.end, "grid"),
      makeLabel(xAxis.format(tick), x(tick), y.start + 15, "middle"),
    ]),
    yAxis.format &&
      y.ticks.map((tick) => [
        makeSegment(x.start, y(tick), x.end, y(tick), "grid"),
        makeLabel(yAxis.format(tick), x.start - 6, y(tick) + 4, "end"),
      ]),
    makeLabel(xAxis.title, (x.start + x.end) / 2, height - 4, "middle"),
    drawMarks(x, y),
  );
}

const makeTooltip = (text) => makeSvg("title", {}, text);
const makeSegment = (x1, y1, x2, y2, kind) => makeSvg("line", { x1, y1, x2, y2, class: kind });
const makePolyline = (points, kind = "line") => makeSvg("polyline", { points: points.join(" "), class: kind });
const makeDot = (cx, cy, text, kind = "solid", r = 3) =>
  makeSvg("circle", { cx, cy, r, class: kind }, makeTooltip(text));
const makeRectangle = (x, y, width, height, kind, text) =>
  makeSvg("rect", { x, y, width, height, class: kind }, text && makeTooltip(text));
