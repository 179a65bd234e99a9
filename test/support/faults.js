// Faults at the boundary between the AWS SDK and the engines.

export const awsError = (statusCode, __type) => ({ statusCode, body: { __type, message: 'Injected fault' } });

const isRead = ({ action }) => /^(GetItem|Query|GetObject)$/.test(action);
const isWrite = ({ action }) => /^(Put|Update|Delete|BatchWrite)Item$|^SendMessage|^PutObject$/.test(action);

/**
 * Once armed, the instance dies at its nth call, before or after that takes effect: no later call gets through. Queries
 * in a row, as of a backlog's 16 partitions, count as one call, since dying at any of them leaves the same table.
 */
export function crashSwitch() {
  let plan;
  const control = {
    crashed: false,
    diedAtRead: false,
    /** Since it was armed, with each query counted. */
    calls: 0,
    arm(callNumber, when) {
      plan = { callsLeft: callNumber, when };
      Object.assign(control, { crashed: false, calls: 0 });
    },
    disarm() {
      plan = undefined;
    },
    through: (endpoint) => async (call) => {
      if (!plan) return endpoint(call);
      control.calls += 1;
      const isSameStep = !control.crashed && call.action === 'Query' && plan.lastAction === 'Query';
      plan.lastAction = call.action;
      if (isSameStep || --plan.callsLeft > 0) return endpoint(call);
      control.crashed = true;
      if (plan.callsLeft === 0) control.diedAtRead = isRead(call);
      if (plan.callsLeft === 0 && plan.when === 'after') await endpoint(call);
      return awsError(500, 'InternalServerError');
    },
  };
  return control;
}

/** Every write takes effect and is then sent again, as the SDK does when a reply is lost. */
export const repeatWrites = (endpoint) => async (call) => {
  if (isWrite(call)) await endpoint({ ...call, input: structuredClone(call.input) });
  return endpoint(call);
};

/** Holds back the next call that matches, until it is released. */
export function gate() {
  let hold;
  return {
    /** Resolves, once the call has arrived, to the function that lets it go on. */
    holdNext: (matches) =>
      new Promise((arrived) => {
        hold = { matches, arrived };
      }),
    through: (endpoint) => async (call) => {
      if (hold?.matches(call)) {
        const { arrived } = hold;
        hold = undefined;
        await new Promise(arrived);
      }
      return endpoint(call);
    },
  };
}

/** Matches calls of an action on items whose partition key begins with the prefix. */
export const callOn =
  (action, keyPrefix) =>
  ({ action: actual, input }) =>
    actual === action && (input.Key ?? input.Item).pk.S.startsWith(keyPrefix);
