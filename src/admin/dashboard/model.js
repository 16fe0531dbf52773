// What the page knows about the agent. Nothing here touches the document.

/**
 * @typedef {object} Component A `ComponentStatus`.
 * @property {"source" | "channel" | "sink"} kind
 * @property {string} name
 * @property {string} type_name
 * @property {string[]} channels
 * @property {string} health
 * @property {?string} fault
 * @property {?{message: string, at: number}} last_error
 * @property {?{code: ?number, signal: ?number}} last_exit
 * @property {Record<string, number>} inflow
 * @property {Record<string, number>} counters
 */
/** @typedef {{at: number, components: Component[]}} Status */
/** @typedef {[time: number, value: number]} Point */

const HISTORY_MS = 300_000;
/** The window for rates. Sinks count events at each sync, so a shorter one would flicker. */
const RATE_MS = 5000;
const KINDS = ["source", "channel", "sink"];

/** The unhealthy states, each with its words and a cause to show when there is no fault. Causes come before their effects. */
const UNHEALTHY_STATES = new Map([
  ["gave-up", ["has given up", ""]],
  ["failing", ["is failing", ""]],
  ["stalled", ["is stalled", "A write or a sync has not returned."]],
  ["full", ["is full", "None of its sinks is taking events."]],
  ["blocked", ["is blocked", "It waits for room in a channel."]],
]);

/** Counters of events that were lost, removed or set aside, each with its label. */
const UNDELIVERED_COUNTERS = [
  ["events.dropped", "dropped"],
  ["events.optionalDropped", "missed an optional channel"],
  ["events.setAside", "set aside"],
  ["bytes.lost", "bytes lost"],
  ["events.filtered", "filtered"],
  ["lines.split", "lines cut"],
  ["records.split", "records cut"],
];

/** @type {(it: Component) => string} */
const keyOf = (it) => `${it.kind}.${it.name}`;

/** @type {(it: Component, counter: string) => number} */
const count = (it, counter) => it.counters[counter] ?? 0;

/** The value that a component's chart follows. @type {(it: Component) => number} */
const valueOf = (it) =>
  count(it, { source: "EventAcceptedCount", channel: "ChannelSize", sink: "EventDrainSuccessCount" }[it.kind]);

/** @type {(it: Component) => number} */
const fillOf = (it) =>
  Math.min(1, Math.max(count(it, "ChannelSize") / count(it, "ChannelCapacity") || 0, count(it, "bytes.used") / count(it, "bytes.capacity") || 0));

/** @type {(it: Component) => string} */
const causeOf = (it) => it.fault ?? UNHEALTHY_STATES.get(it.health)?.[1] ?? "";

/** A counter starts again from zero when its component is replaced. @type {(from: Point, to: Point) => number} */
const slope = (from, to) => (Math.max(0, to[1] - from[1]) * 1000) / Math.max(1, to[0] - from[0]);

/** The points of each component and each edge. */
class Series {
  /** @param {Record<string, Point[]>} recorded */
  constructor(recorded) {
    this.points = new Map(Object.entries(recorded));
  }

  /** @param {Status} status */
  add({ at, components }) {
    const values = components.flatMap((it) => [
      [keyOf(it), valueOf(it)],
      ...Object.entries(it.inflow).map(([source, events]) => [JSON.stringify([source, it.name]), events]),
    ]);
    const recent = (/** @type {string} */ key) => (this.points.get(key) ?? []).filter(([time]) => time > at - HISTORY_MS && time < at);
    this.points = new Map(values.map(([key, value]) => [key, [...recent(key), [at, value]]]));
  }

  /** Events a second. @type {(key: string) => number} */
  rate(key) {
    const points = this.points.get(key) ?? [];
    return points.length ? Series.rateAt(points, points.length - 1) : 0;
  }

  /** @type {(points: Point[], index: number) => number} */
  static rateAt(points, index) {
    let from = index;
    while (from > 0 && points[index][0] - points[from][0] < RATE_MS) from--;
    return slope(points[from], points[index]);
  }

  /** The rate between a source or a sink and one of its channels. @type {(it: Component, channel: string) => number} */
  edgeRate(it, channel) {
    return this.rate(it.kind === "source" && it.channels.length > 1 ? JSON.stringify([it.name, channel]) : keyOf(it));
  }

  /** @type {(it: Component) => Point[]} */
  chart(it) {
    const points = this.points.get(keyOf(it)) ?? [];
    return it.kind === "channel" ? points : points.map(([time], index) => [time, Series.rateAt(points, index)]).slice(1);
  }
}

/** Splits components into flows that share no channel. @type {(components: Component[]) => Component[][]} */
function flowsOf(components) {
  /** @type {Map<string, string>} */
  const joined = new Map();
  /** @type {(channel: string) => string} */
  const root = (channel) => (joined.has(channel) ? root(joined.get(channel)) : channel);
  for (const { channels } of components) {
    for (const channel of channels) {
      if (root(channel) !== root(channels[0])) joined.set(root(channel), root(channels[0]));
    }
  }
  const order = new Intl.Collator("en", { numeric: true }).compare;
  const channelOf = (/** @type {Component} */ it) => it.channels[0] ?? it.name;
  const sorted = components.toSorted((a, b) => order(channelOf(a), channelOf(b)) || order(a.name, b.name));
  return [...Map.groupBy(sorted, (it) => root(channelOf(it))).values()];
}

/** Those in trouble, with the likeliest cause first. @type {(components: Component[]) => Component[]} */
const troubled = (components) => [...UNHEALTHY_STATES.keys()].flatMap((health) => components.filter((it) => it.health === health));

const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3, maximumFractionDigits: 1, roundingPriority: "lessPrecision" }).format;

/** Spells out characters that are unseen or reorder text. @type {(text: string) => string} */
const printable = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (letter) => `\\u{${letter.codePointAt(0).toString(16)}}`);

/** @type {(milliseconds: number) => string} */
function span(milliseconds) {
  const [size, unit] = [[864e5, "d"], [36e5, "h"], [6e4, "min"]].find(([size]) => milliseconds >= 2 * size) ?? [1000, "s"];
  return `${Math.floor(Math.max(0, milliseconds) / size)} ${unit}`;
}

/** The line of figures under a component's name. @type {(it: Component) => string} */
function figuresOf(it) {
  const [restarts, lag, exit] = [count(it, "runner.restarts"), count(it, "lag.bytes"), it.last_exit];
  const first = it.kind === "channel"
    ? [`${short(valueOf(it))} queued`, `${Math.round(fillOf(it) * 100)}% full`, valueOf(it) && `oldest ${span(count(it, "oldestEventAge.ms"))}`]
    : [`${short(valueOf(it))} ${it.kind === "source" ? "accepted" : "delivered"}`];
  return [
    ...first,
    lag && `${short(lag)} bytes behind`,
    restarts && `${short(restarts)} restart${restarts > 1 ? "s" : ""}`,
    exit && (exit.signal ? `signal ${exit.signal}` : `exit ${exit.code ?? "?"}`),
    ...UNDELIVERED_COUNTERS.map(([counter, words]) => count(it, counter) && `${short(count(it, counter))} ${words}`),
  ].filter(Boolean).join(" · ");
}
