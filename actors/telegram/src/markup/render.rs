//! Flattens Markdown into a [`Document`], keeping to what Telegram can show and nest.

use std::mem;
use std::ops::Range;
use std::rc::Rc;

use pulldown_cmark::{
    Alignment, CodeBlockKind, Event, LinkType, Options, Parser, Tag as Start, TagEnd as End,
};
use url::Url;

use super::document::{Document, Style, Tag};
use super::table;
use super::unicode::is_blank;

const BULLET: &str = "• ";
const RULE: &str = "──────────";
/// Deeper lists get no more indentation, or their output would grow with the square of the depth.
const MAX_INDENT_LEVELS: usize = 8;
/// These two keep any one tag far smaller than a message.
const MAX_URL_BYTES: usize = 2_048;
const MAX_LANGUAGE_BYTES: usize = 32;

pub fn render(source: &str) -> Document {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut renderer = Renderer { source, ..Renderer::default() };
    for (event, span) in Parser::new_ext(source, options).into_offset_iter() {
        renderer.handle(event, span);
    }
    renderer.document
}

#[derive(Default)]
struct Renderer<'a> {
    source: &'a str,
    document: Document,
    // How many of each are open. Telegram gets one tag however deep they go.
    quotes: usize,
    bold: usize,
    italic: usize,
    strike: usize,
    code: Option<Tag>,
    /// Where a tap leads. Links cannot nest, so only one of `links` gets to say.
    href: Option<Rc<str>>,
    links: Vec<Link>,
    /// The next number of each open list, or `None` for bullets.
    lists: Vec<Option<u64>>,
    /// Line breaks to write once something follows.
    owed_breaks: usize,
    /// Whether the line holds only a list marker, which the next block should follow directly.
    after_marker: bool,
    alignments: Vec<Alignment>,
    rows: Vec<Vec<String>>,
    cell_start: usize,
    /// Where in the source the latest cell ended.
    cell_source_end: usize,
}

struct Link {
    target: String,
    label_start: usize,
    kind: LinkKind,
}

#[derive(PartialEq)]
enum LinkKind {
    Tappable,
    /// The target is shown as text after the label.
    SpelledOut,
    /// Such as `<a@b.test>`, or the end of `Vec<std::fs::File>`: the brackets belong to the text.
    Bracketed,
}

impl Renderer<'_> {
    fn handle(&mut self, event: Event, span: Range<usize>) {
        match event {
            // A single tilde means "about" or a home directory far more often than a deletion.
            Event::Start(Start::Strikethrough) | Event::End(End::Strikethrough)
                if !self.source[span.clone()].starts_with("~~") =>
            {
                self.write("~");
            }
            Event::Start(start) => self.start(start),
            Event::End(end) => self.end(end, span),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.write(&text),
            Event::Code(text) => {
                self.begin_text();
                self.code = Some(Tag::Code);
                self.write(&text);
                self.code = None;
            }
            Event::SoftBreak | Event::HardBreak => self.write("\n"),
            Event::Rule => {
                self.begin_block();
                self.write(RULE);
                self.owed_breaks = 2;
            }
            Event::TaskListMarker(done) => {
                if let Some(before) = self.document.text().strip_suffix(BULLET) {
                    self.document.split_off(before.len());
                }
                self.push(if done { "☑ " } else { "☐ " });
            }
            // These need options that are off.
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }

    fn start(&mut self, start: Start) {
        match start {
            Start::Paragraph | Start::HtmlBlock => self.begin_block(),
            Start::Heading { .. } => {
                self.begin_block();
                self.bold += 1;
            }
            Start::BlockQuote(_) => {
                self.begin_block();
                self.quotes += 1;
            }
            Start::CodeBlock(CodeBlockKind::Fenced(info)) => self.begin_code_block(&info),
            Start::CodeBlock(CodeBlockKind::Indented) => self.begin_code_block(""),
            Start::List(first_number) => self.lists.push(first_number),
            Start::Item => self.begin_item(),
            Start::Table(alignments) => {
                self.begin_block();
                self.alignments = alignments;
            }
            Start::TableHead | Start::TableRow => self.rows.push(Vec::new()),
            Start::TableCell => self.cell_start = self.document.text().len(),
            Start::Strong => self.bold += 1,
            Start::Emphasis => self.italic += 1,
            Start::Strikethrough => self.strike += 1,
            Start::Link { link_type, dest_url, .. } | Start::Image { link_type, dest_url, .. } => {
                self.begin_link(link_type, dest_url.into_string());
            }
            _ => {}
        }
    }

    fn end(&mut self, end: End, span: Range<usize>) {
        match end {
            End::Paragraph | End::HtmlBlock | End::CodeBlock => self.end_block(),
            End::Heading(_) => {
                self.bold -= 1;
                self.end_block();
            }
            End::BlockQuote(_) => {
                self.quotes -= 1;
                self.end_block();
            }
            End::List(_) => {
                self.lists.pop();
                if self.lists.is_empty() {
                    self.end_block();
                }
            }
            End::Item => self.after_marker = false,
            End::TableCell => {
                let cell = self.document.split_off(self.cell_start);
                self.rows.last_mut().expect("a cell is in a row").push(cell.trim().to_owned());
                self.cell_source_end = span.end;
            }
            End::TableRow => self.keep_excess_cells(span.end),
            End::Table => {
                let text = table::lay_out(&mem::take(&mut self.rows), &self.alignments);
                self.code = Some(Tag::Pre(None));
                self.write(&text);
                self.end_block();
            }
            End::Strong => self.bold -= 1,
            End::Emphasis => self.italic -= 1,
            End::Strikethrough => self.strike -= 1,
            End::Link | End::Image => self.end_link(),
            _ => {}
        }
    }

    fn begin_block(&mut self) {
        self.owed_breaks = self.owed_breaks.max(1);
        self.break_lines();
    }

    fn end_block(&mut self) {
        self.code = None;
        self.owed_breaks = 2;
        // The final line break of code would show as an empty line inside the block.
        let text = self.document.text();
        self.document.split_off(text.trim_end_matches('\n').len());
    }

    fn begin_code_block(&mut self, info: &str) {
        self.begin_block();
        let language = language(info);
        // More than a language after the fence, such as a file name, is meant to be read.
        if info != language.unwrap_or_default() {
            self.write(info);
            self.begin_block();
        }
        self.code = Some(Tag::Pre(language.map(Rc::from)));
    }

    fn begin_item(&mut self) {
        self.begin_block();
        self.indent(self.lists.len() - 1);
        let marker = match self.lists.last_mut() {
            Some(Some(next)) => format!("{}. ", mem::replace(next, *next + 1)),
            _ => BULLET.to_owned(),
        };
        self.push(&marker);
        self.after_marker = true;
    }

    /// The parser drops cells beyond the header's, which a `|` in code is enough to make.
    fn keep_excess_cells(&mut self, row_end: usize) {
        let excess = self.source.get(self.cell_source_end..row_end).unwrap_or_default();
        let excess = excess.trim_end_matches(|c: char| c == '|' || c.is_whitespace());
        if !excess.is_empty()
            && let Some(last) = self.rows.last_mut().and_then(|row| row.last_mut())
        {
            last.push(' ');
            last.push_str(excess);
        }
    }

    fn begin_link(&mut self, link_type: LinkType, target: String) {
        self.begin_text();
        let kind = if self.href.is_none()
            && link_type != LinkType::Email
            && let Some(url) = tappable(&target)
        {
            self.href = Some(url.as_str().into());
            LinkKind::Tappable
        } else if matches!(link_type, LinkType::Autolink | LinkType::Email) {
            self.write("<");
            LinkKind::Bracketed
        } else {
            LinkKind::SpelledOut
        };
        self.links.push(Link { target, label_start: self.document.text().len(), kind });
    }

    fn end_link(&mut self) {
        let Link { target, label_start, kind } = self.links.pop().expect("a link ends after it starts");
        let label = &self.document.text()[label_start..];
        if kind == LinkKind::Bracketed {
            self.write(">");
        } else if is_blank(label) {
            self.write(&target);
        } else if label != target && !target.is_empty() {
            let style = Style { plain_only: kind == LinkKind::Tappable, ..self.style() };
            self.document.push(&format!(" ({target})"), style);
        }
        if kind == LinkKind::Tappable {
            self.href = None;
        }
    }

    fn write(&mut self, text: &str) {
        self.begin_text();
        self.push(text);
    }

    fn begin_text(&mut self) {
        self.break_lines();
        self.after_marker = false;
        if self.code.is_none() {
            self.indent(self.lists.len());
        }
    }

    fn break_lines(&mut self) {
        let owed = mem::take(&mut self.owed_breaks);
        let text = self.document.text();
        if !self.after_marker && !text.is_empty() {
            let written = text.bytes().rev().take(owed).take_while(|&byte| byte == b'\n').count();
            self.push(&"\n".repeat(owed - written));
        }
    }

    fn indent(&mut self, levels: usize) {
        if self.document.text().ends_with('\n') {
            self.push(&"   ".repeat(levels.min(MAX_INDENT_LEVELS)));
        }
    }

    fn push(&mut self, text: &str) {
        self.document.push(text, self.style());
    }

    /// Telegram lets code be inside nothing but a quote, so code sheds emphasis and yields to a link.
    fn style(&self) -> Style {
        let mut tags = Vec::from_iter((self.quotes > 0).then_some(Tag::Quote));
        if let (Some(code), None) = (&self.code, &self.href) {
            tags.push(code.clone());
        } else {
            tags.extend(self.href.clone().map(Tag::Link));
            tags.extend((self.bold > 0).then_some(Tag::Bold));
            tags.extend((self.italic > 0).then_some(Tag::Italic));
            tags.extend((self.strike > 0).then_some(Tag::Strike));
        }
        Style { tags, plain_only: false }
    }
}

fn tappable(target: &str) -> Option<Url> {
    let url = Url::parse(target).ok().filter(|url| url.as_str().len() <= MAX_URL_BYTES)?;
    match url.scheme() {
        // Telegram will not link to a host without a dot, such as `localhost`.
        "http" | "https" => url.host_str()?.contains('.').then_some(url),
        "mailto" | "tg" => Some(url),
        _ => None,
    }
}

/// The name that a fence's info string starts with, as in `rust,ignore`. It needs no escaping.
fn language(info: &str) -> Option<&str> {
    let name = info.split(|c: char| !c.is_ascii_alphanumeric() && !"+#-_".contains(c)).next()?;
    (1..=MAX_LANGUAGE_BYTES).contains(&name.len()).then_some(name)
}
