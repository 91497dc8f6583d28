// Runs first in the sandboxed page: reports what is picked there, and marks the comments' places.
// The page's scripts can tamper with all of this, so it is given anchors and nothing else.
(() => {
  "use strict";
  const CONTEXT = 32; // characters on each side of a passage; white space never counts
  const MAX_CONTEXT = 2048;
  const MAX_QUOTE = 500; // of an element's text
  const MAX_SELECTION = 4000;
  const UNSEEN = new Set(["script", "style", "title", "template", "noscript", "datalist"]);
  const BLOCK = /^(p|div|li|t[dhr]|h[1-6]|br|pre|button|section|d[dt]|figcaption)$/;
  const STOPS = "h1,h2,h3,h4,h5,h6,p,li,tr,pre,img,svg,canvas,video,button,a,input,select," +
    "textarea,label,figcaption,summary,dt,dd,[data-lines]";

  const version = document.currentScript.dataset.version;
  document.currentScript.remove();
  // For browsers that cannot be told to block WebRTC.
  delete window.RTCPeerConnection;
  delete window.webkitRTCPeerConnection;

  const shell = window.parent;
  const tell = (type, fields) => shell.postMessage({ type, ...fields }, "*");
  const bare = (text) => text.replace(/\s+/g, "");
  const tidy = (text) => text.replace(/\s+/g, " ").trim();
  let commenting = true;
  let isHtml = true;

  // The page's visible text without white space, as `mail/parse/elements.py` reads it.

  let cached = null;
  const index = () => (cached ??= readPage());

  function readPage() {
    const pieces = [], spans = new Map();
    let size = 0, gap = "";
    const add = (node, raw) => {
      const text = bare(raw);
      if (!text) return void (gap = raw ? " " : gap);
      pieces.push({ node, raw, gap, text, start: size });
      size += text.length;
      gap = "";
    };
    (function walk(element) {
      const tag = element.localName, start = size;
      if (UNSEEN.has(tag) || element.hidden || element.style?.display === "none") return;
      if (BLOCK.test(tag)) gap = " ";
      if ((tag === "img" || tag === "input") && !["hidden", "password"].includes(element.type)) {
        const words = ["alt", "value", "placeholder"].map((n) => element.getAttribute(n));
        if (words.some(Boolean)) add(element, ` [${words.find(Boolean)}] `);
      }
      for (let node = element.firstChild; node; node = node.nextSibling) {
        if (node.nodeType === Node.TEXT_NODE) add(node, node.data);
        else if (node.nodeType === Node.ELEMENT_NODE) walk(node);
      }
      if (BLOCK.test(tag)) gap = " ";
      spans.set(element, [start, size]);
    })(document.body);
    return { pieces, spans, text: pieces.map((piece) => piece.text).join("") };
  }

  /** The number of leading items that pass a test. */
  function countWhile(items, passes) {
    let low = 0, high = items.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (passes(items[middle])) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** The piece that has the character at an offset, and that character's column in it. */
  function characterAt(offset) {
    const { pieces } = index();
    const number = countWhile(pieces, (piece) => piece.start <= offset) - 1;
    const { raw, start } = pieces[number];
    let column = -1;
    for (let left = offset - start; left >= 0; ) if (/\S/.test(raw[++column])) left--;
    return [number, column];
  }

  function readable(start, end) {
    const { pieces, text } = index();
    [start, end] = [Math.max(0, start), Math.min(text.length, end)];
    if (start >= end) return "";
    const [first, from] = characterAt(start), [last, to] = characterAt(end - 1);
    const parts = pieces.slice(first, last + 1).map(({ raw, gap }, n) =>
      gap + raw.slice(n ? 0 : from, first + n === last ? to + 1 : undefined));
    // A cut through an emoji leaves half of it.
    return tidy(parts.join("")).replace(/^[\udc00-\udfff]|[\ud800-\udbff]$/g, "");
  }

  function rangeOf([start, end]) {
    const { pieces } = index(), range = new Range();
    const [first, from] = characterAt(start), [last, to] = characterAt(end - 1);
    const [a, b] = [pieces[first].node, pieces[last].node];
    if (a.nodeType === Node.TEXT_NODE) range.setStart(a, from);
    else range.setStartBefore(a);
    if (b.nodeType === Node.TEXT_NODE) range.setEnd(b, to + 1);
    else range.setEndAfter(b);
    return range;
  }

  function offsetOf(node, column) {
    const { pieces, text } = index(), point = new Range();
    point.setStart(node, column);
    const passed = countWhile(pieces, (piece) => point.comparePoint(piece.node, 0) < 0);
    const last = pieces[passed - 1];
    if (last?.node === node) return last.start + bare(last.raw.slice(0, column)).length;
    return pieces[passed]?.start ?? text.length;
  }

  function occurrences(passage, [from, to] = [0, Infinity]) {
    const { text } = index(), found = [];
    for (let at = from - 1; passage && found.length < 2000; ) {
      at = text.indexOf(passage, at + 1);
      if (at < 0 || at + passage.length > to) break;
      found.push([at, at + passage.length]);
    }
    return found;
  }

  // Describing what is picked.

  function selectorOf(element) {
    const { id, localName: tag, parentElement: parent } = element;
    if (/^[A-Za-z][\w-]{0,99}$/.test(id) && document.getElementById(id) === element) return `#${id}`;
    if (element === document.body || !parent) return "body";
    const number = [...parent.children].filter((each) => each.localName === tag).indexOf(element);
    return `${selectorOf(parent)} > ${CSS.escape(tag)}:nth-of-type(${number + 1})`;
  }

  function describeElement(element) {
    const [start, end] = index().spans.get(element) ?? [0, 0];
    const text = readable(start, Math.min(end, start + MAX_QUOTE));
    const names = ["aria-label", "title", "id", "src", "class"].map((n) => element.getAttribute(n));
    const words = text || names.find(Boolean) || "";
    const label = element.localName + (words && `: ${words.slice(0, 60).toWellFormed()}`);
    return { selector: selectorOf(element), label, text };
  }

  /** Each side is long enough to tell the span from all of its duplicates, if any length is. */
  function surroundings(span, duplicates) {
    const { text } = index();
    const before = ([start], size) => text.slice(Math.max(0, start - size), start);
    const after = ([, end], size) => text.slice(end, end + size);
    const [left, right] = [before, after].map((side) => {
      const same = (size) => duplicates.some((each) => side(each, size) === side(span, size));
      let size = CONTEXT;
      while (size < MAX_CONTEXT && same(size)) size *= 2;
      return size;
    });
    const twins = duplicates.filter((each) =>
      before(each, left) === before(span, left) && after(each, right) === after(span, right));
    return {
      prefix: readable(span[0] - left, span[0]),
      suffix: readable(span[1], span[1] + right),
      unique: !duplicates.length,
      twins: twins.length + 1,
    };
  }

  /** The elements of a tag whose text has this length and begins so. */
  function alike(tag, length, quote) {
    const page = index(), { spans, text } = page;
    page.shapes ??= Map.groupBy(spans.keys(), (e) => `${e.localName} ${characters(...spans.get(e))}`);
    const shaped = page.shapes.get(`${tag} ${length}`) ?? [];
    return shaped.filter((element) => text.startsWith(quote, spans.get(element)[0]));
  }

  /** The length of a span as Python counts it, to which an emoji is one character. */
  function characters(start, end) {
    return end - start - (index().text.slice(start, end).match(/[\udc00-\udfff]/g)?.length ?? 0);
  }

  const blockOf = (node) => (node.closest ? node : node.parentElement).closest("[data-lines]");
  const linesOf = (block) => block.dataset.lines.split(" ").map(Number);

  function pickElement(element) {
    const { spans } = index(), span = spans.get(element);
    if (!span) return;
    const described = describeElement(element), tag = element.localName;
    const others = alike(tag, characters(...span), bare(described.text)).filter((e) => e !== element);
    const pick = { ...described, ...surroundings(span, others.map((each) => spans.get(each))) };
    Object.assign(pick, { tag, quote: described.text, length: characters(...span) });
    if (!isHtml) pick.lines = linesOf(element);
    tell("pick", { pick, version });
  }

  /** False if no text is selected. */
  function pickSelection() {
    const selection = getSelection();
    if (selection.isCollapsed) return false;
    const range = selection.getRangeAt(0), start = offsetOf(range.startContainer, range.startOffset);
    const end = Math.min(offsetOf(range.endContainer, range.endOffset), start + MAX_SELECTION);
    if (start >= end) return false;
    const { startContainer: first, endContainer: last } = rangeOf([start, end]);
    const quote = readable(start, end);
    const others = occurrences(bare(quote)).filter(([at]) => at !== start);
    const pick = { ...describeElement(last.parentElement), ...surroundings([start, end], others) };
    if (!isHtml && blockOf(first) && blockOf(last)) {
      pick.lines = [linesOf(blockOf(first))[0], linesOf(blockOf(last))[1]];
    }
    selection.removeAllRanges();
    tell("pick", { pick: { ...pick, quote }, version });
    return true;
  }

  // Finding an anchor again. Each of these gives an Element, a Range, or nothing.

  function sidesOf(anchor) {
    const { text } = index(), prefix = bare(anchor.prefix), suffix = bare(anchor.suffix);
    return ([start, end]) =>
      Number(prefix ? text.endsWith(prefix, start) : start === 0) +
      Number(suffix ? text.startsWith(suffix, end) : end === text.length);
  }

  function select(selector) {
    try {
      return document.querySelector(selector);
    } catch {
      return null;
    }
  }

  /** The rule of `review/elements.py`. */
  function findElement(anchor) {
    const { spans } = index(), quote = bare(anchor.quote), sides = sidesOf(anchor);
    const same = alike(anchor.tag, anchor.length, quote);
    const placed = same.filter((element) => sides(spans.get(element)) === 2);
    const selected = select(anchor.selector);
    if (/^#\S+$/.test(anchor.selector)) {
      if (selected?.localName === anchor.tag && spans.has(selected)) {
        if (quote && same.includes(selected)) return selected;
        if (sides(spans.get(selected)) && !(quote && same.length)) return selected;
      }
      if (!quote) return null;
    }
    if (anchor.twins > 1) {
      return placed.length === anchor.twins && placed.includes(selected) ? selected : null;
    }
    const found = placed.length || !(anchor.unique && quote) ? placed : same;
    return found.length === 1 ? found[0] : null;
  }

  function findText(anchor) {
    const all = occurrences(bare(anchor.quote)), sides = sidesOf(anchor);
    let found = all.filter((span) => sides(span) === 2);
    if (!found.length && anchor.line) {
      const [from, to] = index().spans.get(select(anchor.selector)) ?? [0, 0];
      found = all.filter(([, end]) => from < end && end <= to);
    }
    return found.length === 1 ? rangeOf(found[0]) : null;
  }

  /** The words, if they stand once in the innermost block around the lines; else that block. */
  function findLines({ line, end_line: last, quote }, blocks) {
    const block = blocks.findLast(([from, to]) => from <= line && last <= to)?.[2];
    if (block) {
      const span = index().spans.get(block), found = span ? occurrences(bare(quote), span) : [];
      const isPart = found.length === 1 && found[0][1] - found[0][0] < span[1] - span[0];
      return isPart ? rangeOf(found[0]) : block;
    }
    const within = blocks.filter(([from, to]) => from <= last && line <= to), range = new Range();
    if (!within.length) return null;
    range.setStartBefore(within[0][2]);
    range.setEndAfter(within.at(-1)[2]);
    return range;
  }

  // Drawing. The layer is outside the body, where the page's styles and selectors do not see it.

  const host = document.createElement("mailgate-layer");
  const layer = host.attachShadow({ mode: "open" });
  layer.innerHTML = `<style>
    :host { all: initial !important; position: fixed !important; z-index: 2147483647 !important }
    div, button { position: fixed; box-sizing: border-box; pointer-events: none; --c: #b45309 }
    .sent { --c: #4f46e5 } .closed { --c: #15803d }
    .box { border: 2px solid var(--c); border-radius: 4px }
    .box.closed:not(.current) { border-style: dotted }
    .box.current { background: color-mix(in srgb, var(--c) 8%, transparent) }
    .words { background: color-mix(in srgb, var(--c) 25%, transparent) }
    .cursor { border: 2px dashed #6366f1; border-radius: 4px; background: #6366f114 }
    button { pointer-events: auto; cursor: pointer; min-width: 22px; height: 22px; padding: 0 5px;
      border: 2px solid #fff; border-radius: 11px 11px 2px 11px; background: var(--c); color: #fff;
      font: 600 11px system-ui, sans-serif; box-shadow: 0 1px 4px #0006 }
    .offer { left: 50%; bottom: 16px; translate: -50%; height: 44px; padding: 0 20px;
      border-radius: 22px; font-size: 15px }
  </style><span></span><button class="offer sent" hidden>Comment on the selection</button>`;
  const [, canvas, offer] = layer.children;
  let marks = [], places = new Map(), current = null, cursor = null;
  let isDrawDue = false, isLocateDue = false;

  const afterPaint = (then) => requestAnimationFrame(() => setTimeout(then));

  /** Reading a long page takes a while, so it is painted first. */
  function relocate() {
    if (!isLocateDue) afterPaint(locate);
    isLocateDue = true;
  }

  function locate() {
    isLocateDue = false;
    const blocks = isHtml ? [] :
      [...document.querySelectorAll("[data-lines]")].map((each) => [...linesOf(each), each]);
    const find = (anchor) => {
      if (!isHtml) return findLines(anchor, blocks);
      return anchor.tag ? findElement(anchor) : findText(anchor);
    };
    places = new Map(marks.map((mark) => [mark.key, find(mark.anchor)]));
    tell("found", { keys: [...places.keys()].filter((key) => places.get(key)) });
    redraw();
  }

  function shape(tag, classes, { left, top, width, height }) {
    const element = Object.assign(document.createElement(tag), { className: classes });
    for (const [name, value] of Object.entries({ left, top, width, height })) {
      if (value !== undefined) element.style[name] = `${value}px`;
    }
    return element;
  }

  const padded = (box) => new DOMRect(box.x - 3, box.y - 3, box.width + 6, box.height + 6);

  function isInView(place) {
    const { height, top, bottom } = place.getBoundingClientRect();
    return height > 0 && bottom >= 0 && top <= innerHeight;
  }

  /** In long Markdown, measuring within a block that is out of view would have it laid out. */
  function lazyBlockOf(place) {
    const node = place.commonAncestorContainer ?? place;
    return isHtml ? null : (node.closest ? node : node.parentElement)?.closest("body.long > *");
  }

  function draw() {
    isDrawDue = false;
    const shapes = [], taken = new Map();
    for (const { key, number, tone } of commenting ? marks : []) {
      const place = places.get(key);
      if (!place || !isInView(lazyBlockOf(place) ?? place)) continue;
      const box = place.getBoundingClientRect();
      const classes = `${tone} ${key === current ? "current" : ""}`;
      const rows = place instanceof Range ? [...place.getClientRects()] : [];
      shapes.push(...rows.map((row) => shape("div", `words ${classes}`, row)));
      if (!rows.length) shapes.push(shape("div", `box ${classes}`, padded(box)));
      const { left, top } = rows[0] ?? box, spot = `${left} ${top}`, shift = taken.get(spot) ?? 0;
      taken.set(spot, shift + 22);
      const pin = shape("button", tone, { left: Math.max(0, left - 20) + shift, top: top - 18 });
      Object.assign(pin, { textContent: number, tabIndex: -1 });
      pin.onpointerdown = () => tell("open", { key });
      shapes.push(pin);
    }
    if (commenting && cursor && cursor !== places.get(current)) {
      shapes.push(shape("div", "cursor", padded(cursor.getBoundingClientRect())));
    }
    canvas.replaceChildren(...shapes);
  }

  function redraw() {
    if (!isDrawDue) requestAnimationFrame(draw);
    isDrawDue = true;
  }

  // The mouse, touch and the keyboard. While commenting, the page gets no clicks.

  function targetOf(element) {
    if (!(element instanceof Element) || !document.body.contains(element)) return null;
    if (!isHtml) return blockOf(element);
    return element === document.body ? null : (element.closest("svg, button, a") ?? element);
  }

  let hasPicked = false, isTouch = false;
  function intercept(type, handle) {
    addEventListener(type, (event) => {
      if (!commenting || !event.isTrusted || event.target === host) return;
      event.stopImmediatePropagation();
      handle?.(event);
    }, true);
  }
  for (const type of ["dblclick", "touchstart", "touchend", "mouseup"]) intercept(type);
  intercept("pointerdown", (event) => ([hasPicked, isTouch] = [false, event.pointerType === "touch"]));
  intercept("mousedown", (event) => {
    if (event.target.closest?.("input, select, textarea")) event.preventDefault();
  });
  intercept("pointerup", (event) => {
    if (isTouch || event.button) return;
    hasPicked = pickSelection();
    if (!hasPicked && event.target.closest?.(":disabled")) pickElement(targetOf(event.target));
  });
  intercept("click", (event) => {
    event.preventDefault();
    if (!hasPicked && targetOf(event.target)) pickElement(targetOf(event.target));
  });
  intercept("pointerover", (event) => {
    cursor = event.pointerType === "touch" ? null : targetOf(event.target);
    redraw();
  });
  intercept("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") tell("leave");
    else if (event.key === "Enter") pickSelection() || (cursor && pickElement(cursor));
    else if (step && !event.shiftKey) moveCursor(step);
    else return;
    event.preventDefault();
  });

  function moveCursor(step) {
    const hasText = (each) => [...each.childNodes].some((n) => n instanceof Text && n.data.trim());
    const all = [...document.body.querySelectorAll("*")].filter((each) =>
      targetOf(each) === each && (each.matches(STOPS) || hasText(each)));
    const at = all.indexOf(cursor);
    const isBelowTop = (each) => each.getBoundingClientRect().top >= 0;
    let ahead = step > 0 ? all.slice(at + 1) : all.slice(0, at).reverse();
    if (at < 0) ahead = all.filter((each) => isBelowTop(lazyBlockOf(each) ?? each));
    cursor = ahead.find((each) => each.checkVisibility()) ?? cursor;
    cursor?.scrollIntoView({ block: "nearest" });
    redraw();
  }

  offer.onpointerdown = (event) => event.preventDefault(); // or the selection would be gone
  offer.onclick = pickSelection;
  document.addEventListener("selectionchange", () => {
    offer.hidden = !(commenting && isTouch) || getSelection().isCollapsed;
  });
  document.addEventListener("pointerout", (event) => {
    if (!event.relatedTarget) cursor = null;
    redraw();
  });
  addEventListener("securitypolicyviolation", ({ blockedURI }) => tell("blocked", { url: blockedURI }), true);
  addEventListener("resize", redraw);

  // Following a link would replace the page with an error, so it is offered outside instead.
  addEventListener("click", (event) => {
    const href = event.target.closest?.("a[href], area[href]")?.getAttribute("href");
    const url = href && !event.defaultPrevented && URL.parse(href, location.href);
    if (!url || url.protocol === "javascript:") return;
    if (url.href.split("#")[0] === location.href.split("#")[0]) return;
    event.preventDefault();
    tell("link", { url: url.href });
  });

  // The scroll positions of the page and of its panes, which a reload keeps.

  const scrolled = {};
  let isInPosition = false;
  addEventListener("scroll", ({ target }) => {
    if (!isInPosition) return;
    const pane = target === document ? document.scrollingElement : target;
    const position = [pane.scrollLeft, pane.scrollTop];
    if (target === document) scrolled[""] = [...position, ...firstInView()];
    else scrolled[selectorOf(target)] = position;
    tell("scroll", { scrolled });
    redraw();
  }, true);

  /** A block's number and its top, if the heights of those above it are only estimates. */
  function firstInView() {
    const blocks = document.body.children;
    const number = countWhile(blocks, (block) => block.getBoundingClientRect().bottom < 0);
    const isLazy = blocks[number] && getComputedStyle(blocks[number]).contentVisibility === "auto";
    return isLazy ? [number, blocks[number].getBoundingClientRect().top] : [];
  }

  /** False if the page is not, or not yet, long enough to fill the view at those positions. */
  function scrollBack(positions) {
    const reached = Object.entries({ "": [0, 0], ...positions }).map(([selector, position]) => {
      const pane = selector ? select(selector) : document.scrollingElement;
      let [left, top, number, offset] = position;
      if (!pane) return false;
      if (number !== undefined) {
        const block = document.body?.children[number];
        if (block) top = scrollY + block.getBoundingClientRect().top - offset;
        else if (document.readyState === "loading") return false;
      }
      if (selector in positions) pane.scrollTo({ left, top, behavior: "instant" });
      return pane.scrollHeight > top + pane.clientHeight;
    });
    return reached.every(Boolean);
  }

  /** A long page shows as soon as the part in view has been read, as in a tab of its own. */
  function showAt(positions) {
    if (!scrollBack(positions) && document.readyState === "loading") {
      return requestAnimationFrame(() => showAt(positions));
    }
    isInPosition = true;
    const top = scrollY;
    // Scripts and pictures may have made the page longer by then.
    addEventListener("load", () => scrollY === top && scrollBack(positions));
    tell("shown");
  }

  addEventListener("message", ({ source, data }) => {
    if (source !== shell) return;
    if (data.type === "scroll") {
      Object.assign(scrolled, data.scrolled);
      showAt(data.scrolled);
    } else if (data.type === "marks") {
      ({ marks, commenting, isHtml } = data);
      relocate();
    } else if (data.type === "enter") {
      if (commenting && !cursor) moveCursor(1);
    } else if (data.type === "current") {
      current = data.key;
      const place = places.get(current);
      const element = place instanceof Range ? place.startContainer.parentElement : place;
      if (data.reveal) element?.scrollIntoView({ block: "center" });
      redraw();
    }
  });

  addEventListener("DOMContentLoaded", () => {
    document.documentElement.append(host);
    let timer = 0;
    new MutationObserver(() => {
      cached = null;
      timer ||= setTimeout(() => ((timer = 0), locate()), 200);
    }).observe(document.body, {
      subtree: true, childList: true, characterData: true, attributeFilter: ["hidden", "style"],
    });
    new ResizeObserver(redraw).observe(document.body);
    tell("ready", { version });
  });
  tell("begun");
})();
