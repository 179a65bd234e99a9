// How a deployment says where its data is: to its functions by environment, and to everyone else by stack outputs.

export interface StorageNames {
  tableName: string;
  maintenanceQueueUrl: string;
}

export const STORAGE_VARIABLES: Record<keyof StorageNames, string> = {
  tableName: 'POMBO_TABLE_NAME',
  maintenanceQueueUrl: 'POMBO_MAINTENANCE_QUEUE_URL',
};

export const STACK_OUTPUTS: Record<keyof StorageNames | 'apiUrl', string> = {
  apiUrl: 'PomboApiUrl',
  tableName: 'PomboTableName',
  maintenanceQueueUrl: 'PomboMaintenanceQueueUrl',
};
