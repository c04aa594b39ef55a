// Sends the review to the service and shows its answer. A user's words only ever become text nodes.

const form = document.querySelector("form");
const button = form.querySelector("button");
const field = (id) => document.getElementById(id);

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  // Half of an emoji, as left by a careless cut, would be refused.
  const text = field("review").value.replace(/\p{Surrogate}/gu, "\ufffd");
  const named = namesIn("aspects");
  field("result").hidden = button.disabled = true;
  say("Reading the review\u2026");
  try {
    show(text, await (named.length || field("aspects").required ? judge(text, named) : find(text)));
  } catch (error) {
    say(error.message, true);
  } finally {
    button.disabled = false;
  }
});

field("review").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) button.click();
});

function namesIn(id) {
  const names = (field(id)?.value ?? "").replace(/\p{Surrogate}/gu, "\ufffd").split(/[,\uff0c\u3001]/);
  return [...new Set(names.map((name) => name.trim()).filter(Boolean))];
}

async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  if (field("token")) headers.Authorization = `Bearer ${field("token").value.trim()}`;
  if (/[^ -~]/.test(headers.Authorization ?? "")) throw new Error("The token is wrong.");
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) }).catch(
    () => Promise.reject(new Error("The service does not answer. Check that it is running.")),
  );
  const answer = await response.json().catch(() => ({})); // A proxy's error is not JSON.
  if (!answer.results) throw new Error(answer.detail ?? `The service answered ${response.status}.`);
  return answer.results;
}

// `find` and `judge` both give the spans to mark, the table's rows, what those are, and any warning.
// A row has its cells under the titles of their columns. A span without a polarity is underlined.

async function find(text) {
  const categories = namesIn("categories");
  const [result] = await post("extract", { texts: [text], ...(categories.length && { categories }) });
  // Without an aspect, an opinion's words carry its polarity, and without those its sentence does.
  const sentences = result.opinions.filter(({ aspect, words }) => !aspect && !words);
  const spans = [
    ...sentences.map(({ sentence, sentence_start: start, polarity }) => ({ start, end: start + [...sentence].length, polarity })),
    ...result.opinions.flatMap(({ aspect, words, polarity }) => (words ? { ...words, polarity: !aspect && polarity } : [])),
    ...result.aspects,
  ];
  const rows = result.opinions.map(({ category, polarity, aspect, words, sentence }) => ({
    Category: category,
    Polarity: element("mark", polarity, polarity),
    Aspect: aspect?.text,
    Words: words?.text ?? (aspect ? "" : sentence),
  }));
  return { spans, rows, noun: "opinion", warning: result.skipped };
}

async function judge(text, named) {
  const results = await post("predict", { inputs: named.map((aspect) => ({ text, aspect })) });
  const spans = results
    .filter(({ start }) => start !== null)
    .map(({ start, aspect, polarity }) => ({ start, end: endOf(text, start, aspect), polarity }));
  const rows = results.map(({ aspect, polarity, probabilities, skipped, note }) => ({
    Aspect: aspect,
    Polarity: polarity ? element("mark", polarity, polarity) : "not judged",
    Probability: polarity && `${Math.round(100 * probabilities[polarity])}%`,
    Note: skipped ?? note,
  }));
  return { spans, rows, noun: "aspect" };
}

// /predict gives only a start. The text may space the aspect differently, or have its plural.
function endOf(text, start, aspect) {
  const words = aspect.split(/\s+/).map((word) => `.{${[...word].length}}`);
  const match = new RegExp(`^${words.join("\\s+")}\\p{M}*(?:e?s\\b)?`, "iu").exec(
    [...text].slice(start).join(""),
  );
  return start + [...(match?.[0] ?? aspect)].length;
}

function show(text, { spans, rows, noun, warning }) {
  field("marked").replaceChildren(...marked(text, spans));
  const titles = Object.keys(rows[0] ?? {}).filter((title) => rows.some((row) => row[title]));
  const table = field("result").querySelector("table");
  table.tHead.rows[0].replaceChildren(...titles.map((title) => Object.assign(element("th", title), { scope: "col" })));
  table.tBodies[0].replaceChildren();
  for (const row of rows) {
    const line = table.tBodies[0].insertRow();
    for (const title of titles) line.insertCell().append(row[title] ?? "");
  }
  table.hidden = !rows.length;
  field("result").hidden = false;
  const count = `${rows.length || "No"} ${noun}${rows.length > 1 ? "s" : ""}`;
  say(warning ? `${count}: ${warning}.` : `${count}.`, Boolean(warning));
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
