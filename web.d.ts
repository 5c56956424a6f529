// Global types for the JSDoc annotations in app/web. This file is outside `app` so that it is not packaged or served.

/** The API's responses, limited to the fields that the page reads. /openapi.json has the full schemas. */
declare namespace Api {
  /** A rectangle in pixels of the upright image. */
  type Box = { x: number; y: number; width: number; height: number };
  /** The result of `sendRequest` for a response that is not JSON. */
  type BinaryResponse = { blob: Blob; headers: Headers };
  /** An RFC 9457 problem document. `boxes` and `truncated` accompany `several_faces`, and `person` a failed check. */
  type Problem = {
    code: string;
    status?: number;
    detail?: string;
    boxes?: Box[];
    truncated?: boolean;
    person?: { name: string };
    /** From 0 to 1, with `model_downloading`. */
    progress?: number;
  };
  type Collection = { name: string; may_manage: boolean; face_pack: string | null };

  // Models and predictions
  type ModelSummary = {
    name: string;
    kind: "classifier" | "embedder" | "detector" | "reader" | "zero-shot";
    origin: "shipped" | "folder" | "taught";
    task: "digits" | "photos" | "faces";
    default: boolean;
    description: string;
  };
  type ModelList = { models: ModelSummary[] };
  type ModelCard = { labels: string[]; description: string };
  type Candidate = { label: string; score: number };
  type Prediction = {
    label: string | null;
    confidence: number;
    /** Why the model abstained. */
    reason: string | null;
    candidates: Candidate[];
    /** A data URL of the model's input, with `?seen=true`. */
    seen?: string;
    /** The paths of a few-shot model's nearest examples. */
    examples?: string[];
  };
  type BatchResult = { prediction?: Prediction; error?: Problem };
  type ModelResult = { model: string; milliseconds: number } & (
    | { prediction: Prediction; error?: undefined }
    | { prediction?: undefined; error: Problem }
  );

  // OCR
  /** `page` starts at 1, `angle` is in degrees, and `preview` is the data URL that `?preview=true` adds. */
  type ReadPage = { page: number; width: number; height: number; angle: number; preview?: string };
  type Reading = {
    text: string;
    reason: string | null;
    lines: { page: number }[];
    tables: { page: number }[];
    forms?: { page: number }[];
    digits: Prediction[];
    pages: ReadPage[];
  };

  // Templates
  type Field = { name: string; box: Box; pattern?: string; row_count?: number; column_count?: number };
  type TemplateDefinition = { fields: Field[]; checks: string[] };
  type Template = { name: string; updated_at: string; width: number; height: number; definition: TemplateDefinition };
  type TemplateList = { templates: Template[] };
  type Proposal = { width: number; height: number; fields: Field[] };

  // Review
  /** A rectangle that is rotated clockwise by `angle` degrees about its center. */
  type RotatedBox = { center_x: number; center_y: number; width: number; height: number; angle: number };
  /** `row` counts within one file, and `column` is an index into the header. */
  type SheetPosition = { row: number; column: number };
  type SheetCell = {
    text: string;
    source?: string | null;
    needs_review?: boolean;
    is_flagged?: boolean;
    is_checked?: boolean;
    region?: RotatedBox;
    crop?: RotatedBox;
  };
  type SheetSuggestion = SheetPosition & { text: string };
  type SheetCheck = {
    expression: string;
    passed: boolean;
    difference: string | null;
    cells: SheetPosition[];
    suggestions: SheetSuggestion[];
  };
  type CellEdit = SheetPosition & { action: "set" | "split" | "join" | "insert_row" | "delete_row"; text?: string };
  type Edit =
    CellEdit | { action: "add"; page: number; box: Box; text: string } | { action: "confirm_page"; page: number };
  type ReviewedFile = { file: string; reading?: Reading; note?: string; corrections?: object; edit?: Edit };
  type ReviewResult = {
    files: ReviewedFile[];
    header: string[];
    value_columns: [number, number];
    rows: { cells: SheetCell[] }[];
    checks: SheetCheck[];
    edited_cells: (SheetPosition | null)[];
  };

  // Few-shot models. A null label marks a negative example.
  type AddedExample = {
    id?: string;
    outcome?: "added" | "relabelled" | "already_there" | "label_conflict";
    stored_label?: string | null;
    error?: Problem;
  };
  type ExampleList = { details: { image: string }[]; total: number };
  type Deletion = { kept_by: string[] };
  type Metrics = { accuracy: number; interval: [number, number] };
  type ClassReview = {
    label: string;
    examples: number;
    needs_more: "few_examples" | "near_copies" | "often_confused" | null;
    uses_name: boolean;
  };
  type ClassList = { classes: { label: string; description: string | null }[] };
  type Confusion = { label: string; taken_for: string; count: number };
  type Suspect = { id: string; label: string | null; looks_like: string | null };
  type Review = {
    negatives: number;
    metrics: Metrics | null;
    classes: ClassReview[];
    confusions: Confusion[];
    suspects: Suspect[];
    untested: string[];
    class_names: "used" | "not_helpful" | "pending" | "unavailable";
  };
  type Snapshot = { name: string; created_at: string; examples: number };
  type SnapshotList = { snapshots: Snapshot[] };
  type SnapshotComparison = {
    before: { metrics: Metrics | null };
    after: { metrics: Metrics | null };
    added: number;
    removed: number;
    relabelled: number;
  };

  // People and the library. Each `image` is the API path of a face crop.
  type Person = { person_id: string; name: string; face_count: number; image: string | null };
  type PeoplePage = { people: Person[]; total: number; next: string | null };
  type Enrolment = { person_id: string; name: string; added: boolean };
  type EnrolledFaceList = { faces: { image: string }[] };
  type IdentifiedFace = Prediction & { box: Box; person_id: string | null };
  type Identification = { faces: IdentifiedFace[]; truncated: boolean };
  type LibrarySummary = { photos: number; faces: number; named_faces: number };
  type LibraryUpload = { results: { photo: { added: boolean; truncated: boolean } }[] };
  type LibraryFace = { reference: string; image: string };
  type LibraryFacePage = { faces: LibraryFace[]; next: string | null };
  type Group = { group: string; size: number; ignored: boolean; faces: LibraryFace[] };
  type GroupPage = { groups: Group[]; total: number };
}

/** Content for an element. Arrays are flattened and falsy values are skipped. */
type Child = Node | string | false | 0 | null | undefined | Child[];

/** An element constructor for each tag name. Its first argument may be the element's properties. */
type TagFactories = {
  [Tag in keyof HTMLElementTagNameMap]: (
    propertiesOrChild?: Partial<HTMLElementTagNameMap[Tag]> | Child,
    ...children: Child[]
  ) => HTMLElementTagNameMap[Tag];
};

type Point = { x: number; y: number };

type QueryValue = string | number | boolean | null | undefined;
/** Query parameters. An array repeats its parameter. */
type Query = Record<string, QueryValue | QueryValue[]>;

/** A selected, dropped, pasted or captured file. `relativePath` is non-empty if it came from a directory. */
type InputFile = Blob & { name: string; relativePath?: string; isPasted?: boolean };
type FileHandler = (files: InputFile[]) => void;

/** A loaded image, and the size in pixels that the API's boxes refer to. A preview can be smaller than that. */
type ImagePreview = { image: HTMLImageElement; width: number; height: number };

/** A screen. The router calls `enter` on each navigation to it, with the last segment of the URL fragment. */
type AppScreen = { node: HTMLElement; enter?: (argument?: string) => void };

/** Defined by swagger-ui-bundle.js, which only reference.html loads. */
declare function SwaggerUIBundle(options: object): void;
