
// Draws the page. Whatever comes from the agent goes in as text, never as markup.

/** With more components than this, cards are small and there is a filter. */
const COMPACT_THRESHOLD = 18;
const MAX_LISTED_PROBLEMS = 5;
/** The height of a card's first edge, and the step to its next. */
const [PORT, PORT_STEP] = [24, 20];

/** @type {(id: string) => HTMLElement} */
const byId = (id) => document.getElementById(id);

/** @type {(tag: string, className: string, ...content: (Node | string)[]) => HTMLElement} */
function html(tag, className, ...content) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...content);
  return element;
}

/** @type {(tag: string, attributes: Record<string, string | number>, ...content: (Node | string)[]) => SVGElement} */
function svg(tag, attributes, ...content) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...content);
  return element;
}

/** Leaves unchanged text alone, so that it can be selected. @type {(element: Element, text: string) => void} */
function write(element, text) {
  if (element.textContent !== printable(text)) element.textContent = element.title = printable(text);
}

/** @type {(it: Component) => string} */
const toneOf = (it) => ({ ok: "good", full: "held", blocked: "held" })[it.health] ?? (UNHEALTHY_STATES.has(it.health) ? "bad" : "idle");

/** The card that shows one component. */
class Card {
  /** @param {Component} it */
  constructor(it) {
    this.health = html("span", "health");
    this.figures = html("p", "figures");
    this.error = html("p", "error");
    this.level = html("i", "");
    this.chart = svg("svg", { class: "chart", viewBox: "0 0 300 30", preserveAspectRatio: "none" });
    const name = html("h2", "");
    write(name, it.name);
    const gauge = it.kind === "channel" ? html("div", "gauge", this.level) : "";
    const title = html("div", "title", name, html("span", "type", it.type_name), this.health);
    this.element = html("article", "", title, this.figures, this.error, this.chart, gauge);
    this.element.id = keyOf(it);
    this.element.style.minHeight = `${2 * PORT + PORT_STEP * (it.channels.length - 1)}px`;
  }

  /** @type {(it: Component, points: Point[], now: number) => void} */
  update(it, points, now) {
    this.element.className = toneOf(it);
    write(this.health, it.health.replace("-", " "));
    write(this.figures, figuresOf(it));
    write(this.error, causeOf(it) || (it.last_error ? `${span(now - it.last_error.at)} ago: ${it.last_error.message}` : ""));
    this.level.style.width = `${fillOf(it) * 100}%`;
    const top = Math.max(1, ...points.map(([, value]) => value));
    const x = (/** @type {number} */ time) => (300 - ((now - time) * 300) / HISTORY_MS).toFixed(1);
    const line = points.map(([time, value]) => `${x(time)},${(29 - (value * 26) / top).toFixed(1)}`).join(" ");
    this.chart.replaceChildren(
      svg("title", {}, `peak ${short(top)}${it.kind === "channel" ? " queued" : "/s"}`),
      svg("polygon", { points: `${x(points[0]?.[0] ?? now)},30 ${line} 300,30` }),
      svg("polyline", { points: line }),
    );
  }
}

/** @type {Map<string, Card>} */
let cards = new Map();
/** @type {SVGElement[]} */
let canvases = [];
/** The topology for which the cards were built, to notice when it changes. */
let layout = "";

/** @param {Component[][]} flows */
function build(flows) {
  cards = new Map(flows.flat().map((it) => [keyOf(it), new Card(it)]));
  canvases = flows.map(() => svg("svg", { class: "edges" }));
  byId("flows").replaceChildren(...flows.map((flow, index) => {
    const column = (/** @type {string} */ kind) => html("div", "", ...flow.filter((it) => it.kind === kind).map((it) => cards.get(keyOf(it)).element));
    return html("section", "columns", canvases[index], ...KINDS.map(column));
  }));
}

/** Each channel gets a vertical line of its own on either side, which its sources or sinks join. @type {(flow: Component[], series: Series) => SVGElement[]} */
function edgesOf(flow, series) {
  const channels = flow.filter((it) => it.kind === "channel").map((it) => it.name);
  const edges = flow.flatMap((it) => it.channels.filter((name) => channels.includes(name)).map((name, port) => {
    const [card, channel] = [keyOf(it), `channel.${name}`].map((key) => cards.get(key).element);
    const inward = it.kind === "source";
    const [left, right] = inward ? [card, channel] : [channel, card];
    const [x1, x2] = [left.offsetLeft + left.offsetWidth, right.offsetLeft];
    const own = card.offsetTop + PORT + port * PORT_STEP;
    const [y1, y2] = inward ? [own, channel.offsetTop + PORT] : [channel.offsetTop + PORT, own];
    const aside = 16 + (24 * (channels.indexOf(name) + 1)) / (channels.length + 1);
    const bus = inward ? x2 - aside : x1 + aside;
    const [bend, way] = [Math.min(8, Math.abs(y2 - y1) / 2), Math.sign(y2 - y1)];
    const d = `M${x1},${y1} H${bus - bend} q${bend},0 ${bend},${way * bend} V${y2 - way * bend} q0,${way * bend} ${bend},${way * bend} H${x2 - 1} m-6,-4 l6,4 l-6,4`;
    const rate = series.edgeRate(it, name);
    const tone = UNHEALTHY_STATES.has(it.health) || rate > 0 ? toneOf(it) : "idle";
    const label = { x: inward ? x1 + 8 : x2 - 12, y: own - 6, "text-anchor": inward ? "start" : "end" };
    return svg("g", { class: tone }, svg("path", { d }), svg("text", label, `${short(rate)}/s`));
  }));
  // Where edges share a line, the one that matters most is on top.
  return ["idle", "good", "held", "bad"].flatMap((tone) => edges.filter((edge) => edge.classList.contains(tone)));
}

/** @type {(tone: string, text: string) => void} */
function announce(tone, text) {
  byId("verdict").className = tone;
  write(byId("verdict"), text);
  document.title = `${printable(text)} · flumix`;
}

/** @type {(components: Component[], series: Series) => void} */
function summarize(components, series) {
  /** @type {(kind: string, value: (it: Component) => number) => number} */
  const sum = (kind, value) => components.filter((it) => it.kind === kind).reduce((total, it) => total + value(it), 0);
  const [incoming, outgoing] = ["source", "sink"].map((kind) => sum(kind, (it) => series.rate(keyOf(it))));
  write(byId("in"), `${short(incoming)}/s`);
  write(byId("queued"), short(sum("channel", valueOf)));
  write(byId("out"), `${short(outgoing)}/s`);

  const troubles = troubled(components);
  const [worst] = troubles;
  if (worst) {
    const [kind, name] = [worst.kind.replace(/./, (letter) => letter.toUpperCase()), worst.name.replace(/(?<=^.{24}).+/su, "…")];
    announce(toneOf(worst), `${kind} ${name} ${UNHEALTHY_STATES.get(worst.health)[0]}`);
  } else if (components.some((it) => it.kind === "source" && it.health === "ok") || outgoing > 0) {
    announce("good", incoming + outgoing > 0 ? "Events are flowing" : "Healthy, and quiet");
  } else {
    announce("idle", "No source is running");
  }

  const lines = troubles.slice(0, MAX_LISTED_PROBLEMS).map((it) => {
    const link = Object.assign(html("a", "", printable(`${it.kind} ${it.name}`)), { href: `#${encodeURIComponent(keyOf(it))}` });
    return html("li", toneOf(it), html("span", "health", it.health.replace("-", " ")), link, html("span", "cause", printable(causeOf(it))));
  });
  if (troubles.length > lines.length) lines.push(html("li", "idle", `and ${troubles.length - lines.length} more`));
  if (lines.map((line) => line.textContent).join("") !== byId("troubles").textContent) byId("troubles").replaceChildren(...lines);
}

/** @type {(status: Status, series: Series) => void} */
function draw({ at, components }, series) {
  summarize(components, series);
  const many = components.length > COMPACT_THRESHOLD;
  document.body.className = many ? "many" : "";
  byId("filter").hidden = !many;
  const wanted = many ? byId("filter").value.trim().toLowerCase() : "";
  const matches = (/** @type {Component} */ it) => `${it.name} ${it.type_name} ${it.health}`.toLowerCase().includes(wanted);
  const flows = flowsOf(components)
    .filter((flow) => flow.some(matches))
    .map((flow) => flow.filter((it) => it.kind === "channel" || matches(it) || flow.some((other) => other.kind === "channel" && matches(other))))
    .toSorted((a, b) => Math.sign(troubled(b).length) - Math.sign(troubled(a).length));
  const wantedLayout = JSON.stringify(flows.map((flow) => flow.map((it) => [keyOf(it), it.type_name, it.channels])));
  if (layout !== wantedLayout) build(flows);
  layout = wantedLayout;
  for (const it of flows.flat()) cards.get(keyOf(it)).update(it, series.chart(it), at);
  // All is measured before anything is drawn, so that the page is laid out once.
  flows.map((flow) => edgesOf(flow, series)).forEach((edges, index) => canvases[index].replaceChildren(...edges));
}

/** @type {(route: string) => Promise<any>} */
async function get(route) {
  const base = location.origin + location.pathname.replace(/\/?$/, "/");
  return (await fetch(base + route, { signal: AbortSignal.timeout(5000) })).json();
}

/** @type {Series | undefined} */
let series;
for (;;) {
  try {
    series ??= new Series(await get("history"));
    const status = await get("status");
    series.add(status);
    draw(status, series);
    onresize = byId("filter").oninput = draw.bind(null, status, series);
  } catch (error) {
    console.error(error);
    series = undefined;
    onresize = byId("filter").oninput = null;
    document.body.classList.add("stale");
    announce("bad", "The agent does not answer");
  }
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
