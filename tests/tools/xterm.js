// An emulator independent of dpty's: reads one JSON job a line, and prints the state that it leaves.
// A job is {cols, rows, steps, graphemes}; a step is base64 output or a [cols, rows] resize.
const { Terminal } = require("@xterm/headless");
const { Unicode11Addon } = require("@xterm/addon-unicode11");
Buffer.poolSize = 0; // the addon misreads its tables from a buffer that shares its memory
const { UnicodeGraphemesAddon } = require("@xterm/addon-unicode-graphemes");

const FLAGS = ["Bold", "Dim", "Italic", "Blink", "Inverse", "Invisible", "Strikethrough", "Overline"];

function style(term, cell) {
  const colour = (isDefault, isRgb, value) => (isDefault ? "" : isRgb ? `#${value.toString(16)}` : value);
  const link = cell.hasExtendedAttrs() && cell.extended.urlId;
  return [
    colour(cell.isFgDefault(), cell.isFgRGB(), cell.getFgColor()),
    colour(cell.isBgDefault(), cell.isBgRGB(), cell.getBgColor()),
    FLAGS.filter((flag) => cell[`is${flag}`]()).join("+"),
    link ? term._core._oscLinkService.getLinkData(link).uri : cell.isUnderline() ? `u${cell.getUnderlineStyle()}` : "",
  ].join(",");
}

function lines(term, buffer) {
  const out = [];
  for (let y = 0; y < buffer.length; y++) {
    const line = buffer.getLine(y);
    let text = "", last = ",,,";
    for (let x = 0; x < term.cols; x++) {
      const cell = line.getCell(x);
      if (!cell.getWidth()) continue;
      // The colour and weight of a blank's ink cannot be seen.
      const inkless = !cell.getChars().trim() && cell.isBgDefault() && !(cell.isInverse() || cell.isUnderline() || cell.isStrikethrough() || cell.isOverline());
      const now = inkless ? ",,," : style(term, cell);
      if (now !== last) text += `{${(last = now)}}`;
      text += cell.getChars() || " ";
    }
    out.push({ text: line.translateToString(true).trimEnd(), styled: text.trimEnd(), wrapped: line.isWrapped });
  }
  return out;
}

async function run({ cols, rows, steps, graphemes }) {
  const term = new Terminal({ cols, rows, scrollback: 20000, allowProposedApi: true, logLevel: "off" });
  term.loadAddon(new Unicode11Addon());
  term.unicode.activeVersion = "11";
  if (graphemes) term.loadAddon(new UnicodeGraphemesAddon());
  const state = { title: "", replies: "", otherKeys: 0, effects: [] };
  const keyboards = { normal: [], alternate: [] };
  const keyboard = () => keyboards[term.buffer.active.type];
  const on = (prefix, final, handle) => term.parser.registerCsiHandler({ prefix, final }, (p) => (handle(p), true));
  term.options.windowOptions = { pushTitle: true, popTitle: true };
  term.onTitleChange((title) => (state.title = title));
  term.onData((data) => (state.replies += data));
  term.onBell(() => state.effects.push("bell"));
  for (const osc of [9, 52, 99, 777]) term.parser.registerOscHandler(osc, () => (state.effects.push(osc), true));
  // xterm.js has neither keyboard protocol, so both are tracked here.
  on(">", "u", (p) => keyboard().push(p[0]));
  on("<", "u", (p) => keyboard().splice(-(p[0] || 1)));
  on("=", "u", (p) => (keyboard().pop(), keyboard().push(p[0])));
  on(">", "m", (p) => p[0] === 4 && (state.otherKeys = p[1] || 0));
  term.parser.registerEscHandler({ final: "c" }, () => ((state.otherKeys = 0), false));
  for (const step of steps) {
    if (Array.isArray(step)) term.resize(...step);
    else await new Promise((done) => term.write(Buffer.from(step, "base64"), done));
  }
  const core = term._core, active = term.buffer.active;
  const { synchronizedOutputMode, ...modes } = term.modes;
  return {
    ...state,
    active: active.type,
    main: lines(term, term.buffer.normal),
    alternate: active.type === "alternate" ? lines(term, active) : [],
    cursor: [active.cursorX, active.cursorY],
    pen: style(term, core._inputHandler._curAttrData),
    synchronized: synchronizedOutputMode,
    modes: {
      ...modes,
      mouseEncoding: core.coreMouseService.activeEncoding,
      cursorHidden: core.coreService.isCursorHidden,
      cursorShape: [core.coreService.decPrivateModes.cursorStyle, core.coreService.decPrivateModes.cursorBlink],
      margins: [core.buffer.scrollTop, core.buffer.scrollBottom],
      tabs: Object.keys(core.buffer.tabs).filter((x) => x > 0 && x < term.cols - 1),
      keyboard: keyboard().at(-1) || 0,
      otherKeys: state.otherKeys,
    },
  };
}

(async () => {
  for await (const line of require("readline").createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(await run(JSON.parse(line))));
  }
})();
