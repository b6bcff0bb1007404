"use strict";
// Everything in the profile reaches the page as a text node or on a canvas, never as markup.

const profile = JSON.parse(document.getElementById("data").textContent);
const LANE = 14, AXIS = 16, TURN = 4, SIMDS = 4;
const GROUPS = {
  matrix: ["matrix"], vector: ["vector"], packed: ["packed"],
  scalar: ["scalar", "scalar_load", "branch", "priority", "idle", "end"],
  lds: ["lds_read", "lds_write", "lds_shuffle"], memory: ["load", "store", "atomic", "scratch"],
  barrier: ["barrier", "wait"],
};
let stage, timeline, assemblyRows, sourceRows;

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const whole = (number) => Math.round(number).toLocaleString("en");
const tenths = (number) => number.toLocaleString("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 });
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const spaced = (name) => name.replaceAll("_", " ");
const sum = (amounts) => Object.values(amounts).reduce((total, amount) => total + amount, 0);
const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 1);
const placeOf = (cost) => `${cost.line} ${cost.file}`;
const KIND_COLOURS = Object.fromEntries(
  Object.entries(GROUPS).flatMap(([group, kinds]) => kinds.map((kind) => [kind, colour(group)])));

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function table(headings, numbers, rows) {
  const head = headings.map((text, column) => element("th", { className: column < numbers ? "number" : "" }, text));
  const body = element("tbody", {});
  rows.forEach((row) => body.append(row));
  return element("table", {}, element("thead", {}, element("tr", {}, ...head)), body);
}

function tableRow(numbers, texts, onclick) {
  const cells = numbers.map((text) => element("td", { className: "number" }, text));
  return element("tr", { onclick }, ...cells, ...texts.map((text) => element("td", {}, text)));
}

function tabs(id, items, label, choose) {
  const buttons = items.map((item) => element("button", {
    onclick(event) {
      buttons.forEach((button) => button.setAttribute("aria-pressed", button === event.target));
      choose(item);
    },
  }, label(item)));
  byId(id).replaceChildren(...buttons);
  buttons[0].click();
}

function context(id, width, height) {
  const canvas = byId(id), scale = Math.min(devicePixelRatio, 16000 / width);
  Object.assign(canvas, { width: width * scale, height: height * scale });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.font = "11px system-ui, sans-serif";
  return pen;
}

function againstBound({ cycles, bound_cycles: bound }) {
  return `${whole(cycles)} modelled cycles; the bound is ${whole(bound)} (${percent(bound / cycles)} reached)`;
}

function timeOf({ microseconds, bound_microseconds: bound }) {
  return `${tenths(microseconds)} modelled µs, against a bound of ${tenths(bound)}`;
}

function showFacts() {
  const list = (counts) => Object.entries(counts).map(([name, count]) => `${whole(count)} ${spaced(name)}`).join(", ");
  const loop = stage.main_loop;
  const facts = {
    Time: timeOf(stage),
    Cycles: againstBound(stage),
    Clock: `${stage.gigahertz.toFixed(2)} GHz`
      + (stage.gigahertz < stage.nominal_gigahertz ? `, held below ${stage.nominal_gigahertz} by power` : ""),
    Bounds: `matrix ${whole(stage.matrix_bound_cycles)}, memory ${whole(stage.memory_bound_cycles)}`,
    Grid: stage.grid.join(" × "),
    Resources: list(stage.resources),
    Occupancy: `workgroups a compute unit: ${stage.workgroups_per_compute_unit}; waves a SIMD: ${stage.waves_per_simd}; `
      + `limited by ${stage.occupancy_limit}`,
    ...loop && {
      "Main loop": `${whole(loop.iterations)} iterations of ${whole(loop.cycles)} cycles; `
        + `matrix pipe busy ${percent(loop.matrix_busy)}`,
      "An iteration": list(loop.counts),
    },
  };
  byId("facts").replaceChildren(
    ...Object.entries(facts).flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));
}

function showBars(id, shares) {
  byId(id).replaceChildren(...Object.entries(shares).flatMap(([name, share]) => [
    element("span", {}, spaced(name)),
    element("div", { style: `width: ${100 * share}%` }),
    element("span", {}, percent(share)),
  ]));
}

// Each SIMD has a lane for each of its waves, then one for each of its two pipes.
function timelineLanes() {
  const lanes = [];
  for (let simd = 0; simd < SIMDS; simd++) {
    const waves = timeline.waves.filter((wave) => wave.simd === simd);
    const events = waves.map((wave) => wave.times.map((time, n) => ({ time, index: wave.instructions[n] })));
    const pipe = (kinds, lengths) => ({ events: events.flat().filter((e) => kinds.includes(stage.kinds[e.index])), lengths });
    lanes.push(
      { name: `SIMD ${simd} matrix`, ...pipe(["matrix"], stage.matrix_cycles) },
      { name: `SIMD ${simd} vector`, ...pipe(["vector", "packed"], stage.holds) },
      ...waves.map((wave, n) => ({ name: `   ${wave.name}`, events: events[n], lengths: stage.holds })));
  }
  return lanes;
}

function showTimeline() {
  const lanes = timelineLanes(), canvas = byId("timeline"), span = timeline.end - timeline.begin;
  const width = canvas.parentElement.clientWidth * byId("zoom").value, scale = width / span;
  const pen = context("timeline", width, AXIS + LANE * lanes.length);
  byId("lanes").textContent = lanes.map((lane) => lane.name).join("\n");
  const step = 2 ** Math.ceil(Math.log2(90 / scale));
  for (let cycle = 0; cycle < span; cycle += step) {
    pen.fillStyle = colour("rule");
    pen.fillRect(cycle * scale, 0, 1, AXIS + LANE * lanes.length);
    pen.fillStyle = colour("faint");
    pen.fillText(whole(timeline.begin + cycle), cycle * scale + 3, 11);
  }
  lanes.forEach(({ events, lengths }, lane) => events.forEach(({ time, index }) => {
    pen.fillStyle = KIND_COLOURS[stage.kinds[index]];
    pen.fillRect((time - timeline.begin) * scale, AXIS + lane * LANE + 1, Math.max(lengths[index], TURN) * scale, LANE - 3);
  }));
  const pointedAt = ({ offsetX, offsetY }) => {
    const cycle = timeline.begin + offsetX / scale;
    const before = lanes[Math.floor((offsetY - AXIS) / LANE)]?.events.filter(({ time }) => time <= cycle);
    return before?.sort((a, b) => a.time - b.time).at(-1);
  };
  canvas.onmousemove = (event) => {
    const issue = pointedAt(event);
    byId("pointed").textContent = issue ? `cycle ${whole(issue.time)}: ${stage.instructions[issue.index].text}` : "";
  };
  canvas.onclick = (event) => pointedAt(event) && chooseInstruction(pointedAt(event).index);
}

function showPressure() {
  const canvas = byId("pressure"), width = canvas.parentElement.clientWidth, height = 120;
  const pen = context("pressure", width, height), scale = width / stage.pressure.length;
  const peaks = [0, 1].map((bank) => largest(stage.pressure.map((live) => live[bank])));
  const most = largest(stage.instructions.map((cost) => cost.executions));
  pen.fillStyle = colour("hot");
  stage.instructions.forEach((cost, index) => {
    if (4 * cost.executions > most) pen.fillRect(index * scale, AXIS, Math.ceil(scale), height);
  });
  ["vector", "scalar"].forEach((name, bank) => {
    pen.beginPath();
    stage.pressure.forEach((live, index) =>
      pen.lineTo((index + 0.5) * scale, height - 1 - (height - AXIS - 2) * live[bank] / largest(peaks)));
    pen.strokeStyle = colour(name);
    pen.stroke();
  });
  pen.fillStyle = colour("faint");
  pen.fillText(`peak: ${peaks[0]} vector, ${peaks[1]} scalar`, 0, 11);
  canvas.onclick = (event) => chooseInstruction(Math.floor(event.offsetX / scale));
}

function showRemarks() {
  const rows = stage.remarks.map((remark) => tableRow(
    [], [remark.file ? `${remark.file}:${remark.line}` : "", remark.kind, remark.reason]));
  byId("remarks").replaceChildren(rows.length ? table(["line", "kind", "reason"], 0, rows) : "None.");
}

function showConflicts() {
  const guilty = [...stage.instructions.entries()].filter(([, cost]) => cost.lds_conflict_cycles)
    .sort(([, a], [, b]) => b.lds_conflict_cycles - a.lds_conflict_cycles);
  const rows = guilty.slice(0, 8).map(([index, cost]) => tableRow(
    [index, whole(cost.lds_conflict_cycles), (cost.lds_conflict_cycles / cost.executions).toFixed(1)],
    [cost.text, cost.file ? `${cost.file}:${cost.line}` : ""], () => chooseInstruction(index)));
  const total = `${guilty.length} instructions add ${whole(stage.lds_conflict_cycles)} cycles to a compute unit's LDS.`;
  byId("conflicts").replaceChildren(...guilty.length
    ? [element("p", { className: "note" }, total), table(["index", "cycles", "each", "the worst", ""], 3, rows)]
    : ["None."]);
}

function mainStall(cycles) {
  const [cause] = Object.entries(cycles).filter(([name]) => name !== "issue").sort((a, b) => b[1] - a[1])[0] ?? [""];
  return spaced(cause);
}

function shade(row, share) {
  row.style.background = `rgb(200 64 47 / ${0.45 * share})`;
  return row;
}

function showCode() {
  const cycles = stage.instructions.map((cost) => sum(cost.cycles)), total = sum(cycles), worst = largest(cycles);
  assemblyRows = stage.instructions.map((cost, index) => {
    const each = (amount) => amount ? (amount / cost.executions).toFixed(1) : "";
    const numbers = [index, whole(cost.executions), each(cycles[index]), each(cost.lds_conflict_cycles)];
    const row = tableRow(numbers, [mainStall(cost.cycles), cost.text], () => chooseInstruction(index));
    row.classList.toggle("unused", !cost.executions);
    return shade(row, cycles[index] / worst);
  });
  const headings = ["index", "executed", "cycles each", "conflicts", "stalls on", "instruction"];
  byId("assembly").replaceChildren(table(headings, 4, assemblyRows));

  const costs = new Map(stage.lines.map((line) => [placeOf(line), line.cycles]));
  const worstLine = largest([...costs.values()].map(sum));
  sourceRows = new Map();
  const tables = stage.sources.map(({ file, lines }) => {
    const rows = lines.map(([line, text]) => {
      const place = placeOf({ file, line }), spent = costs.get(place) ?? {};
      const numbers = [line, sum(spent) ? percent(sum(spent) / total) : ""];
      sourceRows.set(place, shade(tableRow(numbers, [mainStall(spent), text], () => chooseLine(place)), sum(spent) / worstLine));
      return sourceRows.get(place);
    });
    const listing = table(["line", "time", "stalls on", ""], 2, rows);
    listing.createCaption().textContent = file;
    return listing;
  });
  byId("source").replaceChildren(...tables.length ? tables : [element("p", {}, "The code object has no line table.")]);
  markInstruction(cycles.indexOf(worst));
}

function highlight(rows) {
  document.querySelectorAll(".chosen").forEach((row) => row.classList.remove("chosen"));
  rows.forEach((row) => row?.classList.add("chosen"));
}

function reveal(row) {
  const pane = row?.closest(".pane");
  const offset = pane && row.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  if (pane && (offset < LANE || offset > pane.clientHeight - LANE)) pane.scrollBy(0, offset - pane.clientHeight / 3);
}

function markInstruction(index) {
  const rows = [assemblyRows[index], sourceRows.get(placeOf(stage.instructions[index]))];
  highlight(rows);
  rows.forEach(reveal);
}

function chooseInstruction(index) {
  markInstruction(index);
  byId("assembly").scrollIntoView({ block: "nearest" });
}

function chooseLine(place) {
  const own = [...stage.instructions.keys()].filter((index) => placeOf(stage.instructions[index]) === place);
  highlight([sourceRows.get(place), ...own.map((index) => assemblyRows[index])]);
  own.sort((a, b) => stage.instructions[b].executions - stage.instructions[a].executions);
  reveal(assemblyRows[own[0]]);
}

function showStage(chosen) {
  stage = chosen;
  showFacts();
  showBars("pipes", stage.pipes);
  showBars("stalls", stage.stalls);
  showBars("energy", stage.energy);
  showRemarks();
  showConflicts();
  showCode();
  showPressure();
  tabs("windows", stage.timelines, ({ name }) => name, (window) => { timeline = window; showTimeline(); });
}

document.title = `${profile.name}: wavec profile`;
byId("name").textContent = `${profile.name} on ${profile.target}`;
byId("total").textContent = `${timeOf(profile)}; ${profile.error_text}. ${againstBound(profile)}. `
  + `A model of the ${profile.modelled_product}: nothing here was measured.`;
byId("legend").append(...Object.keys(GROUPS).flatMap((group) =>
  [element("i", { style: `background: ${colour(group)}` }), group === "barrier" ? "wait, barrier" : group]));
byId("zoom").oninput = showTimeline;
addEventListener("resize", () => { showTimeline(); showPressure(); });
tabs("stages", profile.stages, ({ kernel }) => kernel, showStage);
