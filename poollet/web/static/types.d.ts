// What the server sends. Each has its twin in poollet/web or poollet/client.

interface Machine {
  namespace: string;
  name: string;
  state: string;
  ready: boolean | null;
  addresses: string[];
  guestAddresses: string[];
  pool: string;
  class: string;
  created: string;
  note: string;
  message: string;
  lastBackup: string;
  isThrowAway: boolean;
  failover: boolean;
  failoverProblem: string;
}

interface Details extends Machine {
  cpus: number;
  memory: number;
  profile: string;
  vm: string;
  protected: boolean;
  disks: { name: string; size: number; source: string; state: string }[];
  nics: { name: string; network: string; mac: string; addresses: string[]; state: string }[];
  formerDisks: string;
  bootedBackup: string;
  bootProblem: string;
  waitsFor: string[];
}

interface Amount {
  used: number;
  free: number;
}

interface Pool {
  name: string;
  state: string;
  cordoned: boolean;
  fenced: boolean;
  address: string;
  cpus: Amount | null;
  memory: Amount | null;
  disk: Amount | null;
}

interface Task {
  id: string;
  command: string;
  started: string;
  state: "running" | "succeeded" | "failed" | "declined" | "interrupted";
  progress: string[];
  output: string;
  question: string;
}

interface Field {
  name: string;
  label?: string;
  kind?: "text" | "switch" | "file" | "words" | "image";
  hint?: string;
  choices?: string;
  required?: boolean;
}

interface Action {
  label: string;
  command: string;
  fields: Field[];
}

interface Backup {
  id: string;
  name: string;
  machine: string;
  takenAt: string;
  consistency: string;
}

interface Schedule {
  namespace: string;
  name: string;
  machines: string[];
  cron: string;
  timeZone: string;
  verifies: boolean;
  keep: number;
  target: string;
  keepBackups: number;
  last: string;
  problem: string;
}

interface Views {
  me: { user: string; scope: string; namespace: string; actions: Record<string, Action> };
  rights: string[];
  choices: Record<string, string[]>;
  machine: {
    details: Details;
    events: { time: string; warning: boolean; message: string }[];
    history: number[][];
  };
  snapshots: {
    name: string;
    state: string;
    takenAt: string;
    consistency: string;
    size: number;
    backup: string;
    note: string;
    bootLog: string;
  }[];
  files: { name: string; kind: string; size: number; modified: number }[];
  backups: { backups: Backup[]; gap: string };
  schedules: Schedule[];
  trash: {
    entries: {
      namespace: string;
      name: string;
      id: string;
      pool: string;
      deletedAt: string;
      expiresAt: string;
      size: number;
    }[];
    gaps: string[];
  };
  quotas: { namespace: string; name: string; used: string | null; limit: string }[];
}

type Values = Record<string, string>;
type Child = Node | string | number | false | null | undefined | Child[];

declare module "*/xterm.mjs" {
  export const Terminal: typeof import("@xterm/xterm").Terminal;
}

declare module "*/addon-fit.mjs" {
  export const FitAddon: typeof import("@xterm/addon-fit").FitAddon;
}

declare module "*/rfb.js" {
  const RFB: typeof import("@novnc/novnc/lib/rfb").default;
  export default RFB;
}
