// What has lately come, gone or changed its status in Eureka's registry.

import { get, link } from "./api.js";
import { badge, byId, card, empty, h, render, table } from "./dom.js";
import { ago, sentence, time } from "./format.js";
import { statusBadge } from "./instances.js";

/** Any other kind of change is a new status. */
const TONES = { REGISTERED: "good", LEFT: "plain" };

export function changeTable(changes) {
  const row = ({ kind, app, id, timeMs, ageMs }) => [
    kind in TONES ? badge(TONES[kind], sentence(kind)) : statusBadge(kind),
    [kind === "LEFT" ? id : h("a", { href: link("instances", { app, of: app, id }) }, id), " ", h("small.inline", app)],
    h("span.muted.unbroken", { title: time(timeMs) }, ago(ageMs)),
  ];
  return changes.length ? table(["Change", "Instance", "When"], changes.map(row)) : empty("Nothing has changed yet.");
}

export const load = () => get("eureka/changes");

export function show(changes) {
  render(byId("changes"), card("Recent changes", "Newest first", changeTable(changes)));
}
