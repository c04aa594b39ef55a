// Sends the review to the service and shows its answer. A user's words only ever become text nodes.

const SLOW_SECONDS = 5;
const MOST_SECONDS = 60;
const CONTEXT_CHARACTERS = 24; // On each side of a mention, in the table.

const form = document.querySelector("form");
const field = (id) => document.getElementById(id);
const limits = JSON.parse(form.dataset.limits);
const reasons = new Map(Object.entries(JSON.parse(form.dataset.reasons)));

let asking = null; // The AbortController of the only request whose answer may be shown.

form.addEventListener("input", forget);

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  forget();
  const request = (asking = new AbortController());
  const isCurrent = () => asking === request;
  const giveUp = new Error(
    `The service has not answered in ${MOST_SECONDS} seconds. Try again, or try a shorter review.`,
  );
  const timers = [
    setTimeout(() => isCurrent() && say("Still waiting for the service\u2026"), 1000 * SLOW_SECONDS),
    setTimeout(() => request.abort(giveUp), 1000 * MOST_SECONDS),
  ];
  form.ariaBusy = "true";
  say("Reading the review\u2026");
  try {
    const question = checkedQuestion();
    const answer = await (question.aspects.length ? judge : find)(question, request.signal);
    if (isCurrent()) show(question.text, answer);
  } catch (error) {
    if (isCurrent()) say((request.signal.reason ?? error).message, true);
  } finally {
    timers.forEach(clearTimeout);
    if (isCurrent()) form.ariaBusy = "false";
  }
});

field("review").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});

// An answer belongs to the form as it was sent, so any change removes it, or cancels its request.
function forget() {
  asking?.abort();
  asking = null;
  form.ariaBusy = "false";
  field("result").hidden = true;
  say("");
}

// Returns what the form asks, or throws an error that says which field to change.
function checkedQuestion() {
  const [text, aspects, categories] = [valueOf("review"), namesIn("aspects"), namesIn("categories")];
  const length = [...text].length;
  if (!text.trim()) throw new Error("Write or paste a review first.");
  if (length > limits.review) {
    throw new Error(
      `The review has ${figure(length)} characters, and the most is ${figure(limits.review)}. ` +
        "Mark it in several parts.",
    );
  }
  if (!aspects.length && field("aspects").required) throw new Error("Name at least one aspect.");
  checkNames("aspects", aspects, aspects.flatMap((name) => name.split("|")).length);
  checkNames("categories", categories, categories.length);
  return { text, aspects, categories };
}

function checkNames(kind, names, count) {
  if (count > limits[kind]) {
    throw new Error(`You have named ${figure(count)} ${kind}, and the most is ${limits[kind]}. Remove some.`);
  }
  if (names.some((name) => [...name].length > limits.name)) {
    throw new Error(`One of the ${kind} has over ${limits.name} characters. Put commas between them.`);
  }
}

// Half of an emoji, as left by a careless cut, would be refused.
function valueOf(id) {
  return (field(id)?.value ?? "").replace(/\p{Surrogate}/gu, "\ufffd");
}

function namesIn(id) {
  const names = valueOf(id).split(/[,;\uff0c\u3001]/).map((name) => name.trim());
  return [...new Set(names.filter((name) => /[^\s|]/.test(name)))];
}

// `tooMuch` is the advice for a request that is within the form's limits, but still too large.
async function post(path, body, signal, tooMuch) {
  const headers = { "Content-Type": "application/json" };
  if (field("token")) headers.Authorization = `Bearer ${field("token").value.trim()}`;
  if (/[^ -~]/.test(headers.Authorization ?? "")) throw new Error(refusal(401));
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal }).catch(
    () => Promise.reject(new Error(refusal(502))),
  );
  const answer = await response.json().catch(() => null); // A proxy's error is not JSON.
  if (answer?.results) return answer.results;
  if (response.status === 413) throw new Error(tooMuch);
  // Of all that this page sends, only two categories with one name can get a 422, which names them.
  throw new Error((response.status === 422 && answer?.detail) || refusal(response.status));
}

// The service's own messages are for programmers, so the page has others.
function refusal(status) {
  const changed = "The service has changed since this page was opened. Reload the page.";
  const silent = "The service does not answer. Check that it is running.";
  const byStatus = {
    401: field("token") ? "The token is wrong." : changed,
    403: "The service does not answer pages at this address. Ask whoever runs it for the right one.",
    408: "The review took too long to send. Check your connection, and try again.",
    409: changed,
    500: "The service failed on this review. Whoever runs it can find the cause in its log.",
    502: silent,
    503: "The service is busy. Try again in a moment.",
    504: silent,
  };
  return byStatus[status] ?? `The service gave an answer that this page cannot read (status ${status}).`;
}

// `find` and `judge` both give the spans to mark, the table's rows, a summary, and any warning.
// A row has its cells under the titles of their columns. A span without a polarity is underlined.

async function find(question, signal) {
  const result = await extract(question, signal);
  // Without an aspect, an opinion's words carry its polarity, and without those its sentence does.
  const sentences = result.opinions.filter(({ aspect, words }) => !aspect && !words);
  const spans = [
    ...sentences.map(({ sentence, sentence_start: start, polarity }) => ({ start, end: start + [...sentence].length, polarity })),
    ...result.opinions.flatMap(({ aspect, words, polarity }) => (words ? { ...words, polarity: !aspect && polarity } : [])),
    ...result.aspects,
  ];
  const rows = result.opinions.map(({ category, polarity, aspect, words, sentence }) => ({
    Category: category ?? (question.categories.length ? "none of yours" : ""),
    Polarity: element("mark", polarity, polarity),
    Aspect: aspect?.text,
    Words: words?.text ?? (aspect ? "" : sentence),
  }));
  return { spans, rows, summary: counted(rows.length, "opinion"), warning: reason(result.skipped) };
}

async function extract({ text, categories }, signal) {
  const body = { texts: [text], ...(categories.length && { categories }) };
  const tooMuch = "That is too much at once. Mark the review in several parts, or name fewer categories.";
  const [result] = await post("extract", body, signal, tooMuch);
  return result;
}

async function judge(question, signal) {
  const { text, aspects, categories } = question;
  const tooMuch = `The review mentions these aspects over ${limits.mentions} times. Mark it in several parts.`;
  const results = await post("mentions", { text, aspects }, signal, tooMuch);
  const spans = results.filter(({ start }) => start !== null);
  const opinions = categories.length && spans.length ? (await extract(question, signal)).opinions : null;
  const characters = [...text];
  const rows = results.map(({ aspect, start, end, polarity, probabilities, skipped, note }) => ({
    Category: opinions && start !== null ? categoriesAt(opinions, start, end) : "",
    Aspect: aspect,
    Polarity: polarity ? element("mark", polarity, polarity) : "not judged",
    Probability: polarity && `${Math.round(100 * probabilities[polarity])}%`,
    Where: start === null ? "" : inContext(characters, start, end),
    Note: reason(skipped ?? note),
  }));
  return { spans, rows, summary: counted(spans.length, "mention") };
}

// The model files opinions and not names, so a mention takes the categories of the opinions on it.
function categoriesAt(opinions, start, end) {
  const onIt = opinions.filter(({ aspect }) => aspect && aspect.start < end && start < aspect.end);
  const names = new Set(onIt.flatMap(({ category }) => category ?? []));
  return [...names].join(", ") || (onIt.length ? "none of yours" : "no opinion found to file");
}

// The words around a mention tell its row from those of the aspect's other mentions.
function inContext(characters, start, end) {
  const [from, to] = [Math.max(start - CONTEXT_CHARACTERS, 0), end + CONTEXT_CHARACTERS];
  let [before, after] = [characters.slice(from, start).join(""), characters.slice(end, to).join("")];
  if (from > 0) before = `\u2026${before.replace(/^\S*\s/, "")}`;
  if (to < characters.length) after = `${after.replace(/\s\S*$/, "")}\u2026`;
  const context = Object.assign(element("span"), { dir: "auto" });
  context.append(before, element("b", characters.slice(start, end).join("")), after);
  return context;
}

// Turns a result's `skipped` or `note` into a sentence. One that begins with "in" names a language.
function reason(given) {
  if (!given) return "";
  return reasons.get(given) ?? (given.startsWith("in ") ? `The review is ${given}.` : `${given[0].toUpperCase()}${given.slice(1)}.`);
}

function counted(count, noun) {
  return `${count ? figure(count) : "No"} ${noun}${count > 1 ? "s" : ""}.`;
}

function figure(number) {
  return number.toLocaleString("en");
}

function show(text, { spans, rows, summary, warning }) {
  field("marked").replaceChildren(...marked(text, spans));
  field("legend").hidden = !spans.length;
  field("underlined").hidden = !field("marked").querySelector("u");
  const titles = Object.keys(rows[0] ?? {}).filter((title) => rows.some((row) => row[title]));
  const table = field("result").querySelector("table");
  table.tHead.rows[0].replaceChildren(...titles.map((title) => Object.assign(element("th", title), { scope: "col" })));
  table.tBodies[0].replaceChildren();
  for (const row of rows) {
    const line = table.tBodies[0].insertRow();
    for (const title of titles) {
      const cell = line.insertCell();
      cell.dataset.title = title;
      if (row[title]) cell.append(row[title]);
    }
  }
  table.hidden = !rows.length;
  field("result").hidden = false;
  say(warning || summary, Boolean(warning));
  // On a phone the form fills the screen, and the answer would be out of sight.
  if (field("marked").getBoundingClientRect().bottom > innerHeight) field("message").scrollIntoView();
}

// The service counts code points, whereas a JavaScript string counts an emoji as two.
// A later span covers an earlier one.
function marked(text, spans) {
  const characters = [...text];
  const owners = characters.map(() => null);
  for (const span of spans) owners.fill(span, span.start, span.end);
  const nodes = [];
  for (let start = 0, end = 0; start < characters.length; start = end) {
    const owner = owners[start];
    while (end < characters.length && owners[end] === owner) end++;
    const words = characters.slice(start, end).join("");
    if (!owner) nodes.push(words);
    else if (owner.polarity) nodes.push(element("mark", words, owner.polarity, owner.polarity));
    else nodes.push(element("u", words, "", "opinion"));
  }
  return nodes;
}

function element(tag, textContent, className = "", title = "") {
  return Object.assign(document.createElement(tag), { textContent, className, title });
}

function say(textContent, isWarning = false) {
  Object.assign(field("message"), { textContent, className: isWarning ? "warning" : "note" });
}
