/** A stored topic or subscription. */
export interface Resource<Settings> {
  /** Minted at creation, so that a resource made again under the same name inherits nothing. */
  uid: string;
  /** Rises with every write. */
  revision: number;
  /** The resource as the API shows it, less what is computed. */
  settings: Settings;
  /** Set until the resource's backlog is attached to its topic. The API does not show it before that. */
  creatingSinceMs?: number | undefined;
}
