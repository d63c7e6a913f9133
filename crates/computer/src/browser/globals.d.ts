/** The bindings through which the page's script and the extension tell the computer something. */
declare function tielineChanged(payload: string): void;
declare function tielinePasskey(payload: string): void;
declare const chrome: any;
/** One of the functions that the console has. */
declare function getEventListeners(target: EventTarget): Record<string, { listener: Function }[]>;
