// Lists the reviews behind a number. A review reaches the page only as a text node.
"use strict";

const POLARITIES = ["negative", "neutral", "positive"];
const AT_ONCE = 50;
const dialog = document.querySelector("dialog");
const more = document.getElementById("more");
let stored = null;
let showMore = null;

// The reviews are unpacked at the first request, so that a large page opens quickly.
function load() {
  const { names, reviews } = JSON.parse(document.getElementById("reviews").textContent);
  const unpack = ([number, text, line, id, group, period, date, stances]) => ({
    number, text, line, id, group, period, date,
    stances: stances.map(([theme, polarity, phrases, mentions]) => ({ theme, polarity, phrases, mentions })),
  });
  // The sort is stable, so reviews of one day keep the order of the file.
  return { names, reviews: reviews.map(unpack).sort((a, b) => (a.date < b.date) - (a.date > b.date)) };
}

// The conditions are those of `Query` in page.py.
function matches(review, query) {
  if ("review" in query) return review.number === query.review;
  if (query.no_theme) return !review.stances.length;
  if ("group" in query && (review.group === query.group) === Boolean(query.other_groups)) return false;
  if (query.periods) {
    const inside = query.periods[0] <= review.period && review.period < query.periods[1];
    if (!review.date || inside === Boolean(query.other_periods)) return false;
  }
  if (!("theme" in query)) return true;
  const stance = review.stances.find((one) => one.theme === query.theme);
  if (!stance || ("polarity" in query && stance.polarity !== query.polarity)) return false;
  return !("phrase" in query) || stance.phrases.includes(query.phrase);
}

function heading(query, button) {
  const { themes, groups, periods } = stored.names;
  const said = [query.no_theme ? "In no theme" : (themes[query.theme] ?? "All reviews")];
  if ("phrase" in query) said.push(button.previousElementSibling.textContent);
  if ("polarity" in query) said.push(POLARITIES[query.polarity]);
  if ("group" in query) said.push((query.other_groups ? "all but " : "") + groups[query.group]);
  if (query.periods) {
    const ends = new Set([periods[query.periods[0]], periods[query.periods[1] - 1]]);
    said.push((query.other_periods ? "outside " : "") + [...ends].join(" to "));
  }
  return said.join(", ");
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
    ...mentions.flatMap((one) => one[3].map(([start, end]) => ({ start, end, tag: "u", kind: "" }))),
  ];
  const edges = [...new Set([0, letters.length, ...marks.flatMap((one) => [one.start, one.end])])];
  return edges.sort((a, b) => a - b).slice(1).map((after, index) => {
    const words = letters.slice(edges[index], after).join("");
    const mark = marks.find((one) => one.start < after && after <= one.end);
    return mark ? element(mark.tag, mark.kind, words) : words;
  });
}

function item(review, query) {
  const stances = review.stances.filter((one) => !("theme" in query) || one.theme === query.theme);
  const polarity = "theme" in query ? POLARITIES[stances[0].polarity] : "";
  const text = element("p", "", ...marked(review.text, stances.flatMap((one) => one.mentions)));
  text.dir = "auto";
  const about = [polarity, stored.names.groups[review.group], review.date, review.id, `line ${review.line}`];
  return element("li", polarity, text, element("small", "", about.filter(Boolean).join(" \u00b7 ")));
}

function show(button) {
  stored ??= load();
  const query = JSON.parse(button.dataset.reviews);
  const found = stored.reviews.filter((review) => matches(review, query));
  const [held, count] = [found.length, query.count].map((number) => number.toLocaleString("en"));
  const list = dialog.querySelector("ol");
  document.getElementById("heading").textContent = heading(query, button);
  document.getElementById("held").textContent = found.length < query.count
    ? `This page holds ${held} of these ${count} reviews. The table that --reviews writes has them all.`
    : `${held} ${found.length === 1 ? "review" : "reviews"}`;
  showMore = () => {
    const next = found.slice(list.children.length, list.children.length + AT_ONCE);
    list.append(...next.map((review) => item(review, query)));
    more.hidden = list.children.length === found.length;
  };
  list.replaceChildren();
  showMore();
  dialog.showModal();
  dialog.scrollTop = 0;
}

document.addEventListener("click", ({ target }) => {
  const [button, link] = ["[data-reviews]", "a[href^='#theme-']"].map((kind) => target.closest(kind));
  if (button) show(button);
  if (link) document.querySelector(link.hash).open = true;
  if (target === more) showMore();
});

// A point of a chart is no real button, so the keyboard needs this.
document.addEventListener("keydown", (event) => {
  if (event.target.matches("g[data-reviews]") && ["Enter", " "].includes(event.key)) {
    event.preventDefault();
    show(event.target);
  }
});

// Paper cannot be unfolded.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  folded.forEach((one) => (one.open = true));
});
addEventListener("afterprint", () => folded.forEach((one) => (one.open = false)));
