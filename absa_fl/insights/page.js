// Lists the reviews behind a number, and sorts the tables. A review reaches the page only as a text node.
"use strict";

const POLARITIES = ["negative", "neutral", "positive"];
const [NEGATIVE, NEUTRAL, POSITIVE] = POLARITIES.keys();
const AT_ONCE = 50;
const dialog = document.querySelector("dialog");
const list = dialog.querySelector("ol");
const [more, words, polarity] = ["more", "words", "polarity"].map((id) => document.getElementById(id));
let stored = null;
let listed = null; // The query of the open list, all its reviews, and those that pass its filters.

// The reviews are unpacked at the first request, so that a large page opens quickly.
function load() {
  const { names, reviews } = JSON.parse(document.getElementById("reviews").textContent);
  const unpack = ([number, text, line, id, group, period, date, stars, stances, unplaced]) => ({
    number, text, line, id, group, period, date, stars, unplaced,
    stances: stances.map(([theme, polarity, phrases, mentions]) => ({ theme, polarity, phrases, mentions })),
  });
  // The sort is stable, so reviews of one day keep the order of the file.
  return { names, reviews: reviews.map(unpack).sort((a, b) => (a.date < b.date) - (a.date > b.date)) };
}

// A review's mentions in the query's theme, or all of them.
function mentionsOf(review, query) {
  const stances = review.stances.filter((stance) => stance.theme === (query.theme ?? stance.theme));
  return [...stances.flatMap((stance) => stance.mentions), ...("theme" in query ? [] : review.unplaced)];
}

function has(review, query, side) {
  if (side === NEUTRAL) return !has(review, query, NEGATIVE) && !has(review, query, POSITIVE);
  return mentionsOf(review, query).some((mention) => mention[2] === side);
}

// The conditions are those of `Query` in page_reviews.py.
function matches(review, query) {
  if ("review" in query) return review.number === query.review;
  if (query.no_theme) return !review.stances.length;
  if ("group" in query && (review.group === query.group) === Boolean(query.other_groups)) return false;
  if (query.periods) {
    const inside = query.periods[0] <= review.period && review.period < query.periods[1];
    if (!review.date || inside === Boolean(query.other_periods)) return false;
  }
  if (query.complaint) return has(review, query, NEGATIVE);
  if (!("theme" in query)) return true;
  const stance = review.stances.find((stance) => stance.theme === query.theme);
  if (!stance || ("polarity" in query && stance.polarity !== query.polarity)) return false;
  return !("phrase" in query) || stance.phrases.includes(query.phrase);
}

// Each part is isolated, so that a name in Arabic or Hebrew leaves the others in their order.
function heading(query) {
  const { themes, groups, periods } = stored.names;
  const said = [query.no_theme ? "In no theme" : (themes[query.theme] ?? "All reviews")];
  if (query.said) said.push(query.said);
  if (query.complaint) said.push("complaints");
  if ("polarity" in query) said.push(POLARITIES[query.polarity]);
  if ("group" in query) said.push((query.other_groups ? "all but " : "") + groups[query.group]);
  if (query.periods) {
    const ends = new Set([periods[query.periods[0]], periods[query.periods[1] - 1]]);
    said.push((query.other_periods ? "outside " : "") + [...ends].join(" to "));
  }
  return isolated(said, ", ");
}

function isolated(parts, separator) {
  return parts.flatMap((part) => [separator, element("bdi", "", part)]).slice(1);
}

function element(tag, className, ...content) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...content);
  return made;
}

// Offsets count code points, and a string's own indices do not.
function marked(text, mentions) {
  const letters = Array.from(text);
  const marks = [
    ...mentions.map(([start, end, polarity]) => ({ start, end, tag: "mark", kind: POLARITIES[polarity] })),
    ...mentions.flatMap((mention) => mention[3].map(([start, end]) => ({ start, end, tag: "u", kind: "" }))),
  ];
  const edges = [...new Set([0, letters.length, ...marks.flatMap((mark) => [mark.start, mark.end])])];
  return edges.sort((a, b) => a - b).slice(1).map((after, index) => {
    const piece = letters.slice(edges[index], after).join("");
    const mark = marks.find(({ start, end }) => start < after && after <= end);
    return mark ? element(mark.tag, mark.kind, piece) : piece;
  });
}

// From 0 for nothing but complaints, over 1 for praise too, to 3 for nothing but praise.
function order(review, query) {
  const praises = Number(has(review, query, POSITIVE));
  return has(review, query, NEGATIVE) ? praises : 2 + praises;
}

function item(review, query) {
  const kind = ["negative", "mixed", "neutral", "positive"][order(review, query)];
  const text = element("p", "", ...marked(review.text, mentionsOf(review, query)));
  text.dir = "auto";
  const stars = review.stars && `rated ${review.stars}`;
  const about = [kind, stars, stored.names.groups[review.group], review.date, review.id, `line ${review.line}`];
  return element("li", kind, text, element("small", "", ...isolated(about.filter(Boolean), " \u00b7 ")));
}

// Neither letter case, accents nor the kind of apostrophe matters to a search.
function folded(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").replaceAll("\u2019", "'").toLowerCase();
}

function filter() {
  const { query, found } = listed;
  const wanted = folded(words.value).split(/\s+/).filter(Boolean);
  listed.shown = found.filter((review) =>
    wanted.every((word) => (review.folded ??= folded(review.text)).includes(word)) &&
    (!polarity.value || has(review, query, Number(polarity.value))));
  const [shown, held, count] = [listed.shown.length, found.length, query.count].map((n) => n.toLocaleString("en"));
  const some = wanted.length || polarity.value ? `${shown} of ` : "";
  const sample = ` This page holds ${held} of these ${count} reviews. The table that --reviews writes has them all.`;
  document.getElementById("held").textContent =
    `${some}${held} ${found.length === 1 ? "review" : "reviews"}.${found.length < query.count ? sample : ""}`;
  list.replaceChildren();
  showMore();
}

function showMore() {
  const next = listed.shown.slice(list.children.length, list.children.length + AT_ONCE);
  list.append(...next.map((review) => item(review, listed.query)));
  more.hidden = list.children.length === listed.shown.length;
}

function show(query) {
  stored ??= load();
  const ranked = stored.reviews.filter((review) => matches(review, query)).map((review) => [order(review, query), review]);
  listed = { query, found: ranked.sort((a, b) => a[0] - b[0]).map(([, review]) => review) };
  document.getElementById("heading").replaceChildren(...heading(query));
  [words.value, polarity.value] = [query.words ?? "", ""];
  filter();
  dialog.showModal();
  dialog.scrollTop = 0;
}

// An open list is a step in the history, so that Back closes it and does not leave the page.
function showAsStep(query) {
  history[history.state?.query ? "replaceState" : "pushState"]({ query }, "");
  show(query);
}

function showNumber(number) {
  const query = JSON.parse(number.dataset.reviews);
  if ("phrase" in query) query.said = number.previousElementSibling.textContent;
  showAsStep(query);
}

function followHistory() {
  if (history.state?.query) show(history.state.query);
  else dialog.close();
}

addEventListener("popstate", followHistory);
dialog.addEventListener("close", () => !dialog.open && history.state?.query && history.back());
followHistory();

// The first click puts the largest on top. Empty cells come last, and so do the figures of very few reviews.
function sortBy(header) {
  const sign = header.ariaSort === (header.cellIndex ? "descending" : "ascending") ? 1 : -1;
  const body = header.closest("table").tBodies[0];
  const value = (row) => sign * row.cells[header.cellIndex].dataset.value;
  const isCount = !header.cellIndex || header.matches(".count");
  const last = (row) => 2 * isNaN(value(row)) + (!isCount && row.matches(".few"));
  body.append(...[...body.rows].sort((a, b) => last(a) - last(b) || value(a) - value(b)));
  for (const other of header.parentElement.cells) other.ariaSort = null;
  header.ariaSort = (sign < 0) === Boolean(header.cellIndex) ? "descending" : "ascending";
}

document.addEventListener("click", ({ target }) => {
  const [number, link, sort] = ["[data-reviews]", "a[href^='#theme-']", ".sort"].map((kind) => target.closest(kind));
  if (number) showNumber(number);
  if (link) document.querySelector(link.hash).open = true;
  if (sort) sortBy(sort.parentElement);
  if (target === more) showMore();
  if (target.id === "close") dialog.close();
});
dialog.addEventListener("input", filter);
document.getElementById("search").addEventListener("submit", (event) => {
  event.preventDefault();
  showAsStep({ count: Number(event.target.dataset.count), words: event.target.elements[0].value });
});

// A point of a chart is no real button, so the keyboard needs this.
document.addEventListener("keydown", (event) => {
  if (event.target.matches("g[data-reviews]") && ["Enter", " "].includes(event.key)) {
    event.preventDefault();
    showNumber(event.target);
  }
});

// Paper cannot be unfolded.
let unfolded = [];
addEventListener("beforeprint", () => {
  unfolded = [...document.querySelectorAll("details:not([open])")];
  unfolded.forEach((part) => (part.open = true));
});
addEventListener("afterprint", () => unfolded.forEach((part) => (part.open = false)));
